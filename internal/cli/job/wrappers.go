package job

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/environ"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
)

// Some programs take a job's paths and variables to where its mounts are not. The job finds
// symbolic links of their names first on its PATH. These lead to stagefs, which suits the call
// to where it is going, and then becomes the real program.

// launchers start work through a scheduler. Those of one line are installed together.
var launchers = [][]string{{"sbatch", "salloc", "srun"}, {"qsub"}, {"bsub"}}

// findLaunchers lists those on PATH. Programs look there to learn which scheduler a cluster has,
// so one that is missing must not get a wrapper.
func (p *plan) findLaunchers() (found []string) {
	for _, family := range launchers {
		for _, name := range family {
			if _, err := layout.FindWrapped(name, p.searchPath()); err != nil {
				break
			}
			found = append(found, name)
		}
	}
	return found
}

// wrapperNames lists the programs that the job must not start directly.
func (p *plan) wrapperNames(s *stage, view layout.View) (names []string) {
	if view.Root != "" || s.ownsScratch || p.StageOut != "" {
		names = slices.Clone(p.launchers())
	}
	// The steps of a job with one node see the mounts that are in no namespace.
	if s.isolation == supervisor.Shared && os.Getenv("SLURM_JOB_NUM_NODES") == "1" {
		names = slices.DeleteFunc(names, func(name string) bool { return name == "srun" })
	}
	return append(names, view.RuntimesToWrap(os.Getenv, p.searchPath())...)
}

// addWrappers makes the links, and returns the PATH that has them.
func (p *plan) addWrappers(s *stage, names []string) []layout.Variable {
	if len(names) == 0 {
		return nil
	}
	err := p.needRoot(s)
	if err == nil {
		err = layout.MakeWrappers(s.root.Path, names)
	}
	if err != nil {
		p.warn(fmt.Sprintf("%s will get paths that exist only in this job: %v", strings.Join(names, " and "), err))
		return nil
	}
	return []layout.Variable{layout.WithWrappers(s.root.Path, names, os.Getenv("PATH"))}
}

// IsWrapper tells whether a process with that first argument was started through a wrapper.
func IsWrapper(argument string) bool {
	return slices.Contains(slices.Concat(layout.ContainerRuntimes, slices.Concat(launchers...)), filepath.Base(argument))
}

// Wrap is the whole of such a process. It returns only if the real program cannot be started.
func Wrap(args []string) error {
	name := filepath.Base(args[0])
	env := environ.Environ(os.Environ())
	program, err := layout.FindWrapped(name, env.Get("PATH"))
	if err != nil {
		return err
	}
	args = append([]string{program}, args[1:]...)
	if slices.Contains(layout.ContainerRuntimes, name) {
		env = suitContainer(args, env)
	} else {
		rewritePaths(args, env.InDestination)
		env = leaveRoot(args, env).OutsideJobs()
	}
	return fmt.Errorf("cannot run %q: %w", program, syscall.Exec(program, args, env))
}

// rewritePaths changes the arguments and the working directory.
func rewritePaths(args []string, rewrite func(text string) string) {
	for i := range args {
		args[i] = rewrite(args[i])
	}
	if dir, err := unix.Getwd(); err == nil && rewrite(dir) != dir {
		_ = os.Chdir(rewrite(dir)) // The program reports a directory that it cannot use.
	}
}

// leaveRoot turns the paths under the root directory of a run into the usual ones: in args, in the working
// directory, and in the variables that the job has made from them.
func leaveRoot(args []string, env environ.Environ) environ.Environ {
	root := env.Get(layout.RootVariable)
	if !layout.IsRoot(root) {
		return env
	}
	rewritePaths(args, func(text string) string { return layout.UsualPaths(root, text) })
	env = slices.Clone(env)
	for i, pair := range env {
		name, _, _ := strings.Cut(pair, "=")
		if !slices.Contains(layout.JobVariables, name) {
			env[i] = layout.UsualPaths(root, pair)
		}
	}
	return env
}
