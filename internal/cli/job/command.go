package job

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/advice"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
)

// command is the job's command with the variables and working directory that suit the stage.
func (p *plan) command(s *stage) supervisor.Command {
	view := layout.View{Origins: p.outermostNames(), Scratch: s.scratch, Outer: p.lender.Root}
	if s.isolation == supervisor.Shared && s.cachesAny() {
		view.Root = s.root.path
	}
	if view.Root != "" && !containersLeaveOutWorkingDir(p.Command) {
		view.Dir = layout.FindWorkingDir(os.Getenv)
	}
	variables, warnings := view.Variables(os.Getenv)
	if s.isolation == supervisor.UserNamespace {
		variables = append(variables, rankDefaults()...)
	}
	p.warn(warnings...)
	if s.outputs != nil {
		variables = append(variables, s.outputs.variables()...)
	}
	p.warnOfACLs(s)
	command := supervisor.Command{Args: p.Command, Env: os.Environ()}
	for _, variable := range variables {
		prefix := variable.Name + "="
		command.Env = slices.DeleteFunc(command.Env, func(pair string) bool { return strings.HasPrefix(pair, prefix) })
		command.Env = append(command.Env, prefix+variable.Value)
	}
	if dir, err := unix.Getwd(); err == nil && s.covers(dir) {
		command.Dir = dir
	}
	return command
}

func (p *plan) warnOfACLs(s *stage) {
	for _, m := range s.mounts {
		writableOrigin := m.spec.Scratch == nil && !m.spec.ReadOnly
		if writableOrigin && s.isolation == supervisor.UserNamespace {
			p.warn(advice.HiddenACL(string(m.spec.Origin))...)
		}
	}
}
