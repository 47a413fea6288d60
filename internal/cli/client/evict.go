package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"stagefs/internal/service/control"
	"stagefs/internal/service/errand"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
)

// evictLookLimit bounds a look into the mount. After it a path is taken as it is written, so
// that evict works while the origin hangs.
const evictLookLimit = 5 * time.Second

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
			add(&sum, &tally)
			if tally == (control.Tally{}) && stillMissing(p.given) {
				failed(fmt.Errorf("%q does not exist", p.given))
			}
		}
		tally, err := evictFromMount(t.mount, t.paths)
		add(&sum, &tally)
		if err != nil {
			failed(err)
		}
	}
	return sum
}

func evictFromMount(m mounts.Info, paths []control.Path) (control.Tally, error) {
	return evictInBatches(paths, func(request control.Message) (control.Message, error) { return keeper.Ask(m, request, 0) })
}

// evictInBatches stops at the first error, and returns what was evicted until then.
func evictInBatches(paths []control.Path, send func(control.Message) (control.Message, error)) (sum control.Tally, err error) {
	for batch := range batches(paths) {
		answer, err := send(control.Message{Op: control.OpEvict, Paths: batch})
		if err != nil {
			return sum, err
		}
		add(&sum, answer.Tally)
	}
	return sum, nil
}

func stillMissing(path string) bool {
	_, err := errand.Run(evictLookLimit, nil, func() (fs.FileInfo, error) { return os.Lstat(path) })
	return errors.Is(err, fs.ErrNotExist)
}
