package stageout

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"stagefs/internal/publish"
)

// Result is what has become of a job's outputs. Its paths are relative to the destination.
type Result struct {
	Files, Bytes int64 // that the job has put in the destination
	Removed      int64 // names that it has removed there

	Left      []Problem // did not get there, and are kept on the node
	Stale     []Problem // were removed by the job, and are still there
	Conflicts []Aside   // were written by someone else meanwhile; the job's own is the other
	Partial   []Aside   // are as they were; the other is a save that may be cut short
	Previous  []Aside   // may be cut short; the other is the version before
	DiskFull  bool      // the local disk was full at some time
}

// Problem is what went wrong with one path.
type Problem struct{ Path, Cause string }

// Aside is a path, and another name that has a second version of it.
type Aside struct{ Path, Other string }

// add takes in what a round has done.
func (result *Result) add(r *round) {
	result.Removed += r.removed
	for path, err := range r.stale {
		if errors.Is(err, errNotOurs) { // No later round tries these again.
			result.Stale = append(result.Stale, Problem{path, err.Error()})
		}
	}
	isTidied := func(a Aside) bool { return slices.Contains(r.tidied, a.Other) }
	result.Partial = slices.DeleteFunc(result.Partial, isTidied)
	result.Previous = slices.DeleteFunc(result.Previous, isTidied)
	for path, c := range r.changes {
		switch {
		case !c.done:
		case c.doubt == putAside:
			result.Partial = with(result.Partial, Aside{path, c.target})
		case c.doubt == keepPrevious:
			result.Previous = with(result.Previous, Aside{path, beside(c.target, publish.PreviousName)})
		case c.foreign:
			result.Conflicts = with(result.Conflicts, Aside{path, c.target})
		}
	}
}

// with keeps a list sorted, and free of repeats.
func with(list []Aside, a Aside) []Aside {
	at, found := slices.BinarySearchFunc(list, a, func(a, b Aside) int { return strings.Compare(a.Path, b.Path) })
	if found {
		return list
	}
	return slices.Insert(list, at, a)
}

// problems puts those first that have a cause of their own, since only the first few are named.
func problems(causes map[string]error) (all []Problem) {
	for path, err := range causes {
		all = append(all, Problem{path, plainCause(err)})
	}
	onlyWaits := func(p Problem) bool {
		return errors.Is(causes[p.Path], errBehind) || errors.Is(causes[p.Path], errNoParent)
	}
	slices.SortFunc(all, func(a, b Problem) int {
		return cmp.Or(compareFlags(onlyWaits(a), onlyWaits(b)), strings.Compare(a.Path, b.Path))
	})
	return all
}

// plainCause leaves out the system call and the local path, which mean nothing to the user.
func plainCause(err error) string {
	if failed, is := errors.AsType[*fs.PathError](err); is {
		err = failed.Err
	}
	return err.Error()
}
