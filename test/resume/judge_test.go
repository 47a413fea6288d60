package resume

import (
	"errors"
	"fmt"
	"maps"
	"strings"
)

// previousName is where an origin without RENAME_EXCHANGE has the swapped directory between two renames.
const previousName = ".cur.previous"

// A judge is shown the views of one destination in their order.
type judge struct {
	scenario
	history []state         // that the jobs passed through
	written map[string]bool // paths that a job has had open
	arrived map[string]bool // paths at which a whole file has been seen, and which have not gone since
	logs    map[string]int
	step    int
}

func newJudge(s scenario) *judge {
	return &judge{scenario: s, written: map[string]bool{}, arrived: map[string]bool{}, logs: map[string]int{}}
}

func (j *judge) learn(reports []report) {
	for _, r := range reports {
		j.history = append(j.history, r.State.without(hidden))
		j.written[r.Writing] = true
	}
}

// check holds a view to the property. Only a view from the middle of a round may lie between two of the job's states.
func (j *judge) check(v view, midRound bool) error {
	s := maps.Clone(v.State)
	if midRound && j.noExchange && !s.has("cur") {
		s.rename(previousName, "cur")
	}
	s = s.without(hidden)
	if err := errors.Join(j.checkLogs(v.Logs), j.dropTorn(s)); err != nil {
		return err
	}
	for path, e := range s {
		if !passedThrough(j.history, path, e) {
			return fmt.Errorf("no job ever had %v", state{path: e})
		}
	}
	step, err := styles[j.style].newest(s, j.suffix)
	switch {
	case err != nil:
		return err
	case step < j.step:
		return fmt.Errorf("the checkpoint went back from step %d to %d", j.step, step)
	case !midRound && !j.isAState(s) && !j.isAStateButForOld(v.State, s):
		return errors.New("the job never passed through this state")
	}
	j.step = step
	return nil
}

func (j *judge) checkLogs(lengths map[string]int) error {
	for _, name := range []string{logName, metricsName} {
		if lengths[name] < j.logs[name] {
			return fmt.Errorf("%s has lost lines, or is not a prefix of what was written", name)
		}
	}
	j.logs = lengths
	return nil
}

// dropTorn takes out the torn files that the bare origin would have too: new ones whose names do not match --atomic.
func (j *judge) dropTorn(s state) error {
	maps.DeleteFunc(j.arrived, func(path string, _ bool) bool { return !s.has(path) })
	for path, e := range s {
		switch {
		case e.Kind != torn:
			j.arrived[path] = true
		case j.arrived[path] || !j.written[path] || strings.HasSuffix(path, atomicSuffix):
			return fmt.Errorf("%s is torn", path)
		default:
			delete(s, path)
		}
	}
	return nil
}

func passedThrough(history []state, path string, e entry) bool {
	for _, past := range history {
		if past[path] == e {
			return true
		}
	}
	return false
}

// isAState reports whether s is one of the job's states, with at most some names more that the job had removed by then.
func (j *judge) isAState(s state) bool {
	for at, past := range j.history {
		matches := true
		for path, e := range past {
			matches = matches && (e.Kind == torn || s[path] == e)
		}
		for path, e := range s {
			matches = matches && passedThrough(j.history[:at+1], path, e)
		}
		if matches {
			return true
		}
	}
	return false
}

// isAStateButForOld is for a kill so soon after a swap that the new directory was put aside. The directory
// that the job had moved out of its way may then be there too, beside an older checkpoint that is whole.
func (j *judge) isAStateButForOld(all, shown state) bool {
	rest := maps.Clone(shown)
	rest.remove("old")
	return (all.has(".cur.partial") || all.has(".tmp.partial")) && j.isAState(rest)
}
