package hooks

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"stagefs/internal/cli/job/layout"
)

// Epilog removes all that Prolog made for a job, if anything, and for jobs that missed their own.
func Epilog(ctx context.Context, job Job) (warnings []string) {
	if err := epilog(ctx, job); err != nil && !errors.Is(err, fs.ErrNotExist) {
		warnings = append(warnings, err.Error())
	}
	return append(warnings, sweep(ctx, job)...)
}

func epilog(ctx context.Context, job Job) error {
	root, err := job.root()
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return errors.New("epilog is for root")
	}
	if err := checkJobsDir(); err != nil {
		return err
	}
	lock, err := layout.Lock(ctx, root)
	if err == nil {
		defer lock.Close()
	} else if ctx.Err() == nil { // Out of time, it goes on unlocked: a stuck prolog must not keep the mounts.
		return err
	}
	return takeDown(ctx, root)
}
