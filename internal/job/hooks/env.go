package hooks

import (
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"stagefs/internal/errand"
	"stagefs/internal/job/layout"
)

// lookLimit bounds the look at each of a job's paths.
const lookLimit = time.Second

// Env returns the `export` lines that give a job what its prolog made. They are quoted for a
// shell, or with taskProlog left bare, as Slurm reads them.
func Env(job Job, taskProlog bool, getenv func(string) string) (lines, warnings []string) {
	view, warnings := job.view()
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
	} else if err != nil {
		return view, []string{fmt.Sprint("cannot read what the prolog made: ", err)}
	}
	if len(made.Origins) > 0 {
		view.Root = root
	}
	var looks sync.WaitGroup
	here, direct := make([]error, len(made.Origins)), make([]error, len(made.Origins))
	for i, origin := range made.Origins {
		looks.Go(func() {
			if here[i] = reach(root + string(origin)); here[i] != nil {
				direct[i] = reach(string(origin))
			}
		})
	}
	if made.Scratch {
		if err := reach(root + layout.ScratchName); err != nil {
			warnings = append(warnings, fmt.Sprint("the job's scratch is gone: ", err))
		} else {
			view.Scratch = root + layout.ScratchName
		}
	}
	looks.Wait()
	for i, origin := range made.Origins {
		if direct[i] != nil {
			warnings = append(warnings, fmt.Sprint(direct[i], ", and is left out of the containers' bind lists"))
			continue
		}
		view.Origins = append(view.Origins, string(origin))
		if here[i] != nil {
			view.Root = ""
			warnings = append(warnings, fmt.Sprint("the job's origins are read uncached: ", here[i]))
		}
	}
	return view, warnings
}

// reach fails if path is known to lead nowhere; a slow one passes. It asks statfs, because the
// kernel may answer stat for a dead mount from memory, and in another process, because a
// thread stuck on a hung origin would keep our output open and the job waiting for it.
func reach(path string) error {
	look := exec.Command(systemProgram("stat"), "-f", "--", path)
	look.Dir = "/"
	if look.Start() != nil {
		return nil
	}
	defer func() { _ = look.Process.Kill() }()
	if err := errand.Do(lookLimit, nil, look.Wait); err != nil && !errors.Is(err, errand.ErrLate) {
		return fmt.Errorf("%q cannot be reached", path)
	}
	return nil
}

// withoutJob returns new values for the variables that name the job's root folder already.
// srun carries them here from another node, whose prolog may have made more than ours.
func withoutJob(job Job, getenv func(string) string) map[string]string {
	changed := map[string]string{}
	root, err := job.root()
	if err != nil {
		return changed
	}
	for _, name := range layout.JobVariables {
		if value := layout.Without(root, name, getenv(name)); value != getenv(name) {
			changed[name] = value
		}
	}
	return changed
}
