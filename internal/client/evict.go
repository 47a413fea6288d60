package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"stagefs/internal/control"
	"stagefs/internal/errand"
	"stagefs/internal/keeper"
)

// Evict forgets what is cached under paths. It goes on past those that fail, and tells of each.
func Evict(paths []string, fail func(problem string)) (sum control.Tally) {
	failed := func(err error) {
		sum.Failed++
		fail(err.Error())
	}
	targets, problems := findTargets(paths, time.Second)
	for _, problem := range problems {
		failed(problem)
	}
	for _, t := range targets {
		before := sum.Files
		for batch := range batches(t.paths) {
			answer, err := keeper.Ask(t.mount, control.Message{Op: control.OpEvict, Paths: batch}, 0)
			if err != nil {
				failed(err)
				break
			}
			add(&sum, answer.Tally)
			for _, warning := range answer.Warnings {
				fail(warning)
			}
		}
		// Evicting is also how to make a mount forget that a file was missing.
		for _, path := range t.missing {
			if sum.Files == before && stillMissing(path) {
				failed(fmt.Errorf("%q does not exist", path))
			}
		}
	}
	return sum
}

func stillMissing(path string) bool {
	_, err := errand.Run(time.Second, nil, func() (fs.FileInfo, error) { return os.Lstat(path) })
	return errors.Is(err, fs.ErrNotExist)
}
