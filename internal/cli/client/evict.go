package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// Evict forgets what is cached under paths. It goes on past those that fail, and tells of each.
func Evict(paths []string, fail func(problem string)) (sum control.Tally) {
	failed := func(err error) {
		sum.Failed++
		fail(err.Error())
	}
	targets, problems := findTargets(paths, evictLookLimit)
	for _, problem := range problems {
		failed(problem)
	}
	for _, t := range targets {
		// A missing file may have left a copy, or be missing only in the mount's memory.
		for _, p := range t.missing {
			tally, _ := evictFromMount(t.mount, []control.Path{p.rel})
			sum.Add(tally)
			if tally == (control.Tally{}) && stillMissing(p.given) {
				failed(fmt.Errorf("%q does not exist", p.given))
			}
		}
		tally, err := evictFromMount(t.mount, t.paths)
		sum.Add(tally)
		if err != nil {
			failed(err)
		}
	}
	return sum
}

// evictFromMount stops at the first error, and returns what was evicted until then.
func evictFromMount(m mounts.Info, paths []control.Path) (sum control.Tally, err error) {
	for list := range control.Lists(paths) {
		tally, err := keeper.Ask(m, control.Evict, list, evictLimit)
		if err != nil {
			return sum, err
		}
		sum.Add(tally)
	}
	return sum, nil
}

func stillMissing(path string) bool {
	_, err := errand.Run(evictLookLimit, nil, func() (fs.FileInfo, error) { return os.Lstat(path) })
	return errors.Is(err, fs.ErrNotExist)
}
