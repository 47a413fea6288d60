package hooks

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"sync"

	"stagefs/internal/cli/job/environ"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/report"
)

const (
	// taskPathName is where the shipped TaskProlog keeps the PATH that Slurm gave it.
	taskPathName = "STAGEFS_TASK_PATH"
	// taskPrologLimit leaves room for "export " in the 4 KiB that Slurm reads of a line.
	taskPrologLimit = 4080
)

// Env returns the `export` lines that give a job what its prolog made. They are quoted for a
// shell, or with taskProlog left bare, as Slurm reads them.
func Env(job Job, taskProlog bool, inherited environ.Environ) (lines, warnings []string) {
	if taskProlog {
		// A TaskProlog sets a PATH for itself, which must never replace the task's.
		inherited = inherited.Without("PATH")
		if path, given := inherited.Lookup(taskPathName); given {
			inherited = inherited.Without(taskPathName).With("PATH", path)
		}
	}
	// srun and sbatch carry variables here from other nodes and jobs, whose prologs made other things.
	clean := withoutRoots(withoutOtherJobs(inherited.Here(), job), func(string) bool { return true })
	view, missing, warnings := job.onThisNode(clean.Get).view()
	// Slurm drops a TaskProlog's standard error. Of a node's tasks, only the first tells the job.
	if isFirstTask := strings.Trim(clean.Get("SLURM_LOCALID"), "0") == ""; taskProlog && isFirstTask {
		for _, warning := range missing {
			lines = append(lines, printLine(warning))
		}
	}
	view.Dir = layout.FindWorkingDir(clean.Get)
	variables, more := view.Variables(clean.Get)
	warnings = slices.Concat(missing, warnings, more)
	if runtimes := view.RuntimesToWrap(clean.Get, clean.Get("PATH")); len(runtimes) > 0 {
		variables = append(variables, layout.WithWrappers(view.Root, runtimes, clean.Get("PATH")))
	}
	isOurs := func(name string) bool {
		return slices.ContainsFunc(variables, func(v layout.Variable) bool { return v.Name == name })
	}
	restored, unset := clean.Changes(inherited)
	restored = slices.DeleteFunc(restored, func(v layout.Variable) bool { return isOurs(v.Name) })
	for _, name := range unset {
		if !isOurs(name) && shellName.MatchString(name) {
			lines = append(lines, "unset "+name)
		}
	}
	for _, v := range slices.Concat(variables, restored) {
		switch {
		case !shellName.MatchString(v.Name): // No shell could have set it, and it would not stay text in a line.
		case !taskProlog && v.Value != "":
			lines = append(lines, "export "+v.Name+"="+layout.Quote(v.Value))
		case strings.Contains(v.Value, "\n"):
			warnings = append(warnings, v.Name+" is left as it is: a TaskProlog cannot set a value of several lines")
		case len(v.Name)+len(v.Value) > taskPrologLimit:
			warnings = append(warnings, v.Name+" is left as it is: Slurm would cut so long a line of a TaskProlog")
		default:
			lines = append(lines, "export "+v.Name+"="+v.Value)
		}
	}
	return lines, warnings
}

// printLine has Slurm write a warning to the task's standard output. Slurm would take what follows a
// line break, or the end of its buffer, for another command.
func printLine(warning string) string {
	line := "print stagefs: warning: " + report.PrintableMessage(warning)
	return line[:min(len(line), taskPrologLimit)]
}

var shellName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// view leaves out what this user cannot reach: one missing bind stops every container. missing has the
// warnings about what the job may fail without, and the rest are about speed.
func (j Job) view() (view layout.View, missing, warnings []string) {
	root, err := j.root()
	if err != nil {
		return view, nil, []string{err.Error()}
	}
	made, err := readManifest(root)
	if errors.Is(err, fs.ErrNotExist) {
		return view, nil, nil
	}
	if err != nil {
		return view, nil, []string{fmt.Sprint("cannot read what the prolog made: ", err)}
	}
	missing = made.Lost
	if made.NoScratch != "" {
		missing = append(missing, made.NoScratch)
	}
	if len(made.Origins)+len(made.Trees) > 0 {
		view.Root = root
	}
	var looks sync.WaitGroup
	mountErrs := make([]error, len(made.Origins))
	originErrs := make([]error, len(made.Origins)) // An origin is tried only if its mount fails.
	for i, origin := range made.Origins {
		looks.Go(func() {
			mountErrs[i] = reachMount(root + string(origin))
			if mountErrs[i] != nil {
				originErrs[i] = reach(string(origin))
			}
		})
	}
	if made.Scratch {
		if err := reachMount(root + layout.ScratchName); err != nil {
			missing = append(missing, fmt.Sprint("the job's scratch is gone: ", err))
		} else {
			view.Scratch = root + layout.ScratchName
		}
	}
	looks.Wait()
	for i, origin := range made.Origins {
		if originErrs[i] != nil {
			warnings = append(warnings, fmt.Sprint(originErrs[i], ", and is left out of the containers' bind lists"))
			continue
		}
		view.Origins = append(view.Origins, string(origin))
		if mountErrs[i] != nil {
			view.Root = ""
			warnings = append(warnings, fmt.Sprint("the job's origins are read uncached: ", mountErrs[i]))
		}
	}
	for _, tree := range made.Trees {
		if isBound(string(tree.Point)) {
			view.Origins = append(view.Origins, string(tree.Name))
		} else {
			view.Root = ""
			warnings = append(warnings, fmt.Sprintf("the copy of %q is not mounted in this job's mount namespace", tree.Source))
		}
	}
	return view, missing, warnings
}

// WithoutOtherJobs takes out of the variables what Env set for another job, or on another node.
func WithoutOtherJobs(env environ.Environ) environ.Environ {
	return withoutOtherJobs(env, Job{}.Complete(env.Get))
}

func withoutOtherJobs(env environ.Environ, job Job) environ.Environ {
	own, unknown := job.onThisNode(env.Get).root()
	foreign := func(root string) bool {
		_, missing := readManifest(root)
		return missing != nil || unknown == nil && root != own
	}
	env = slices.Clone(withoutRoots(env, foreign))
	// That job may have made variables of its own, as in HF_HOME=$STAGEFS_ROOT/models.
	if root := env.Get(layout.RootVariable); strings.HasPrefix(root, jobsDir+"/") && foreign(root) {
		for i, pair := range env {
			env[i] = layout.UsualPaths(root, pair)
		}
	}
	return env
}

var mentionedRoot = regexp.MustCompile(regexp.QuoteMeta(jobsDir) + `/[A-Za-z0-9][A-Za-z0-9._+@\[\]-]*`)

// withoutRoots takes out of the variables what Env set for the root directories that are foreign.
func withoutRoots(env environ.Environ, foreign func(root string) bool) environ.Environ {
	for _, name := range append([]string{"PATH"}, layout.JobVariables...) {
		for _, root := range mentionedRoot.FindAllString(env.Get(name), -1) {
			if value := layout.Without(root, name, env.Get(name)); value != env.Get(name) && foreign(root) {
				env = env.With(name, value)
			}
		}
	}
	return env
}
