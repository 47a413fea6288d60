package job

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/environ"
	"stagefs/internal/cli/job/hooks"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/service/control"
)

// ForgetOtherJobs clears this process's variables of what stagefs set for another job or node.
// It comes before the settings are read, which may use them.
func ForgetOtherJobs() {
	hooks.WithoutOtherJobs(environ.Environ(os.Environ()).Here()).Install()
}

// command is the job's command with the variables and working directory that suit the stage.
func (p *plan) command(s *stage) supervisor.Command {
	view := p.view(s)
	variables, warnings := view.Variables(os.Getenv)
	p.warn(warnings...)
	command := supervisor.Command{Args: p.Command, Scratch: s.scratch, Outputs: p.outputs.seen()}
	if command.Outputs != "" {
		for _, name := range layout.OutputsVariables {
			variables = append(variables, layout.Variable{Name: name, Value: command.Outputs})
		}
	}
	variables = append(variables, p.addWrappers(s, p.wrapperNames(s, view))...)
	p.sealRoot(s)
	command.Env = environ.Environ(os.Environ()).ForJob(variables, s.supervisor.PID(), p.outputs.Destination.Path, s.cached.trees())
	// A supervisor that has entered another mount namespace has its working directory outside of that.
	if dir, err := unix.Getwd(); err == nil && (s.cached.cover(dir) || p.outputs.holds(dir) || s.isGuest()) {
		command.Dir = dir
	}
	return command
}

// view is what the job's containers are given: the origins that were named, the scratch and the outputs.
func (p *plan) view(s *stage) layout.View {
	named := func(name string) bool { return !slices.Contains(p.automatic, name) }
	view := layout.View{Origins: p.outermost(named), Partial: len(p.automatic) > 0, Outer: p.lender.Root}
	view.Scratch, view.Outputs = s.scratch, p.outputPaths()
	if s.prefix == "" {
		return view
	}
	view.Root = s.prefix
	for _, c := range s.cached {
		if c.Tree != nil && c.Tree.Link != "" {
			view.Links = append(view.Links, layout.Tree{At: control.Path(c.Origin), Name: control.Path(c.Tree.Name), Point: control.Path(c.Tree.Link)})
		}
	}
	view.Dir = layout.FindWorkingDir(os.Getenv)
	if s.scratchKeeper != nil && strings.HasPrefix(s.scratch, view.Root+layout.ScratchName+"/") {
		view.ScratchTarget = s.scratchKeeper.ScratchDirectory()
	}
	view.Closed = func(path string) bool {
		path = view.Root + path
		if !s.cached.cover(path) { // Another name of an origin, or a single file, is a link to its mount.
			path, _ = os.Readlink(path)
		}
		return s.cached.closeToRoot(path) && p.possibleSetuid() != ""
	}
	return view
}
