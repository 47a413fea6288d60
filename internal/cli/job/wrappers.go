package job

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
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
// symbolic links of their names first on its PATH. These lead to stagefs, which puts the usual
// paths back and then becomes the real program.

const wrappersName = "/.wrappers"

// launchers start work through a scheduler. Those of one line are installed together.
var launchers = [][]string{{"sbatch", "salloc", "srun"}, {"qsub"}, {"bsub"}}

// findLaunchers lists those on PATH. Programs look there to learn which scheduler a cluster has,
// so one that is missing must not get a wrapper.
func findLaunchers() (found []string) {
	for _, family := range launchers {
		for _, name := range family {
			if _, err := exec.LookPath(name); err != nil {
				break
			}
			found = append(found, name)
		}
	}
	return found
}

// wrapperNames lists the programs that the job must not start directly.
func (p *plan) wrapperNames(s *stage, view layout.View) (names []string) {
	if view.Root != "" || s.scratchKeeper != nil {
		names = slices.Clone(p.launchers())
	}
	// The steps of a job with one node see the mounts that are in no namespace.
	if s.isolation == supervisor.Shared && os.Getenv("SLURM_JOB_NUM_NODES") == "1" {
		names = slices.DeleteFunc(names, func(name string) bool { return name == "srun" })
	}
	if view.Root != "" && view.Partial {
		for _, name := range containerRuntimes {
			if _, err := exec.LookPath(name); err == nil {
				names = append(names, name)
			}
		}
	}
	return names
}

// addWrappers makes the links, and returns the PATH that has them.
func (p *plan) addWrappers(s *stage, names []string) []layout.Variable {
	if len(names) == 0 {
		return nil
	}
	program, err := os.Executable()
	for _, name := range names {
		if err == nil {
			err = layout.Link(s.root.Path, wrappersName+"/"+name, program)
		}
	}
	if err != nil {
		p.warn(fmt.Sprintf("%s will get paths that exist only in this job: %v", strings.Join(names, " and "), err))
		return nil
	}
	return []layout.Variable{{Name: "PATH", Value: s.root.Path + wrappersName + ":" + os.Getenv("PATH")}}
}

// IsWrapper tells whether a process with that first argument was started through a wrapper.
func IsWrapper(argument string) bool {
	return slices.Contains(slices.Concat(containerRuntimes, slices.Concat(launchers...)), filepath.Base(argument))
}

// Wrap is the whole of such a process. It returns only if the real program cannot be started.
func Wrap(args []string) error {
	name := filepath.Base(args[0])
	program, err := findWrapped(name)
	if err != nil {
		return err
	}
	env := environ.Environ(os.Environ())
	root := env.Get(layout.RootVariable)
	args = slices.Clone(args)
	args[0] = program
	if layout.IsRoot(root) {
		env = leaveRoot(root, args, env)
	}
	switch {
	case !slices.Contains(containerRuntimes, name):
		env = env.OutsideJobs()
	case layout.IsRoot(root):
		args, env = throughCache(root, args, env)
	}
	return fmt.Errorf("cannot run %q: %w", program, syscall.Exec(program, args, env))
}

func findWrapped(name string) (string, error) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if strings.HasSuffix(filepath.Clean(dir), wrappersName) || dir == "" {
			continue
		}
		program, err := exec.LookPath(dir + "/" + name)
		if err == nil || errors.Is(err, exec.ErrDot) {
			return program, nil
		}
	}
	return "", fmt.Errorf("cannot run %q: it is no longer on PATH", name)
}

// leaveRoot turns the paths under a root directory into the usual ones: in args, in the working
// directory, and in the variables that the job has made from them.
func leaveRoot(root string, args []string, env environ.Environ) environ.Environ {
	for i := range args {
		args[i] = layout.UsualPaths(root, args[i])
	}
	if dir, err := unix.Getwd(); err == nil && layout.UsualPaths(root, dir) != dir {
		_ = os.Chdir(layout.UsualPaths(root, dir)) // The program reports a directory that it cannot use.
	}
	env = slices.Clone(env)
	for i, pair := range env {
		name, _, _ := strings.Cut(pair, "=")
		if !slices.Contains(layout.JobVariables, name) {
			env[i] = layout.UsualPaths(root, pair)
		}
	}
	return env
}
