package hooks

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"stagefs/internal/cli/job/layout"
)

// Env returns the `export` lines that give a job what its prolog made. They are quoted for a
// shell, or with taskProlog left bare, as Slurm reads them.
func Env(job Job, taskProlog bool, getenv func(string) string) (lines, warnings []string) {
	view, warnings := job.onThisNode(getenv).view()
	view.Dir = layout.FindWorkingDir(getenv)
	inherited := withoutJob(job, getenv)
	variables, more := view.Variables(func(name string) string {
		if value, changed := inherited[name]; changed {
			return value
		}
		return getenv(name)
	})
	warnings = append(warnings, more...)
	for _, name := range layout.JobVariables {
		value, changed := inherited[name]
		if changed && !slices.ContainsFunc(variables, func(v layout.Variable) bool { return v.Name == name }) {
			variables = append(variables, layout.Variable{Name: name, Value: value})
		}
	}
	for _, v := range variables {
		switch {
		case !taskProlog && v.Value != "":
			lines = append(lines, "export "+v.Name+"="+layout.Quote(v.Value))
		case strings.Contains(v.Value, "\n"):
			warnings = append(warnings, v.Name+" is left as it is: a TaskProlog cannot set a value of several lines")
		default:
			lines = append(lines, "export "+v.Name+"="+v.Value)
		}
	}
	return lines, warnings
}

// view leaves out what this user cannot reach: one missing bind stops every container.
func (j Job) view() (view layout.View, warnings []string) {
	root, err := j.root()
	if err != nil {
		return view, []string{err.Error()}
	}
	made, err := readManifest(root)
	if errors.Is(err, fs.ErrNotExist) {
		return view, nil
	}
	if err != nil {
		return view, []string{fmt.Sprint("cannot read what the prolog made: ", err)}
	}
	if len(made.Origins) > 0 {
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
			warnings = append(warnings, fmt.Sprint("the job's scratch is gone: ", err))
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
	return view, warnings
}

// withoutJob returns new values for the variables that name one of the job's root directories
// already. srun carries them here from another node, whose prolog may have made more than ours.
func withoutJob(job Job, getenv func(string) string) map[string]string {
	changed := map[string]string{}
	for _, name := range layout.JobVariables {
		value := getenv(name)
		for _, component := range job.components(getenv) {
			if root, err := component.root(); err == nil {
				value = layout.Without(root, name, value)
			}
		}
		if value != getenv(name) {
			changed[name] = value
		}
	}
	return changed
}
