package resume

import (
	"fmt"
	"strings"
)

// A style is one of the usual ways to keep checkpoints.
type style struct {
	name string
	save func(j *job, step int)
	// newest is the program's rule for resuming. It gives 0 if there is no checkpoint,
	// and an error if a marker, a pointer or a directory's name promises data that is not there.
	newest func(s state, suffix string) (step int, err error)
}

var styles = []style{
	{"one name rewritten", func(j *job, step int) {
		j.write("model"+j.Suffix, entry{model, step})
	}, stepIn("model")},

	{"a file renamed into place", func(j *job, step int) {
		j.write("model.tmp", entry{model, step})
		j.rename("model.tmp", "model"+j.Suffix)
	}, stepIn("model")},

	{"numbered files", func(j *job, step int) {
		j.write(stepName(step)+j.Suffix, entry{model, step})
		j.rotate(step)
	}, newestFile},

	{"numbered files, the old one removed first", func(j *job, step int) {
		j.withoutPause(func() { j.rotate(step) })
		j.write(stepName(step)+j.Suffix, entry{model, step})
	}, newestFile},

	{"a directory with a marker", func(j *job, step int) {
		j.writeDirectory(stepName(step), step)
		j.write(stepName(step)+"/"+markerName, entry{Kind: marker})
		j.rotate(step)
	}, newestDirectory("/" + markerName)},

	{"a directory renamed into place", func(j *job, step int) {
		j.writeDirectory("tmp", step)
		j.rename("tmp", stepName(step))
		j.rotate(step)
	}, newestDirectory("")},

	{"a swapped directory", func(j *job, step int) {
		j.writeDirectory("tmp", step)
		if j.state.has("cur") {
			j.remove("old")
			j.rename("cur", "old")
		}
		j.rename("tmp", "cur")
		j.remove("old")
	}, func(s state, suffix string) (int, error) {
		for _, name := range []string{"cur", "old"} {
			if s.has(name) {
				step := s[name+"/model"+suffix].Step
				return step, checkDirectory(s, name, suffix, step)
			}
		}
		return 0, nil
	}},

	{"a symbolic link", func(j *job, step int) {
		j.writeDirectory(stepName(step), step)
		j.symlink(step, "latest.tmp")
		j.rename("latest.tmp", "latest")
		j.rotate(step)
	}, followLatest},

	{"a text file that points", func(j *job, step int) {
		j.writeDirectory(stepName(step), step)
		j.write("latest", entry{pointer, step})
		j.rotate(step)
	}, followLatest},

	{"a hard link", func(j *job, step int) {
		j.remove("latest.tmp")
		j.write(stepName(step)+j.Suffix, entry{model, step})
		j.link(stepName(step)+j.Suffix, "latest.tmp")
		j.rename("latest.tmp", "latest"+j.Suffix)
		j.rotate(step)
	}, stepIn("latest")},

	// The job itself passes through files of two steps here, so only the comparison with its states can judge those.
	{"fixed names and a marker", func(j *job, step int) {
		j.write("model"+j.Suffix, entry{model, step})
		j.write("optimizer"+j.Suffix, entry{optimizer, step})
		j.write("saved", entry{pointer, step})
	}, func(s state, suffix string) (int, error) {
		step := s["saved"].Step
		if step > 0 && (s["model"+suffix].Kind != model || s["optimizer"+suffix].Kind != optimizer) {
			return 0, fmt.Errorf("the marker of step %d is there without its data", step)
		}
		return step, nil
	}},
}

func stepIn(name string) func(state, string) (int, error) {
	return func(s state, suffix string) (int, error) { return s[name+suffix].Step, nil }
}

func newestFile(s state, _ string) (step int, _ error) {
	for _, e := range s {
		step = max(step, e.Step)
	}
	return step, nil
}

// newestDirectory trusts each numbered directory for which its name and then sign is a path.
func newestDirectory(sign string) func(state, string) (int, error) {
	return func(s state, suffix string) (newest int, _ error) {
		for path := range s {
			step := stepOf(path)
			if path != stepName(step)+sign {
				continue
			}
			if err := checkDirectory(s, strings.TrimSuffix(path, sign), suffix, step); err != nil {
				return 0, err
			}
			newest = max(newest, step)
		}
		return newest, nil
	}
}

func followLatest(s state, suffix string) (int, error) {
	step := s["latest"].Step
	if step == 0 {
		return 0, nil
	}
	return step, checkDirectory(s, stepName(step), suffix, step)
}

func checkDirectory(s state, name, suffix string, step int) error {
	if s[name+"/model"+suffix] != (entry{model, step}) || s[name+"/optimizer"+suffix] != (entry{optimizer, step}) {
		return fmt.Errorf("%s is said to be ready, but is not the whole of step %d", name, step)
	}
	return nil
}
