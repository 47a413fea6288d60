package job

import (
	"context"
	"fmt"
	"path/filepath"

	"stagefs/internal/cli/client"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

// maxPrefetchWarnings is how many of a prefetch's problems are printed.
const maxPrefetchWarnings = 5

// startPrefetch fills the cache with the paths of --prefetch until ctx ends. A prefetch only buys
// speed, so its problems are warnings. Nothing waits for it, because the origin may hang.
func startPrefetch(ctx context.Context, cached cachedOrigins, paths []string, warn func(string)) {
	warnings := 0
	fail := func(problem string) {
		warnings++
		if warnings <= maxPrefetchWarnings && ctx.Err() == nil {
			warn("--prefetch: " + report.PrintableMessage(problem))
		}
	}
	go func() {
		for _, path := range paths { // One after another, so that the first named is the first there.
			if err := prefetch(ctx, cached, path, fail); err != nil {
				fail(err.Error())
			}
		}
	}()
}

func prefetch(ctx context.Context, cached cachedOrigins, typed string, fail func(string)) error {
	path, err := mounts.Abs(typed)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return err
	}
	mount, inside, found := cached.locate(path)
	if !found {
		return fmt.Errorf("%q is in none of the origins that this run caches. Name it before -- too", path)
	}
	if inside == "" {
		return nil
	}
	return client.PrefetchIn(ctx, mount, inside, prefetchObserver{path: path, fail: fail})
}

// prefetchObserver hears how the prefetch of one path goes.
type prefetchObserver struct {
	path string
	fail func(problem string)
}

func (o prefetchObserver) Plan(_ string, all control.Tally, room int64) {
	if all.Bytes > room {
		o.fail(fmt.Sprintf("%q has %s, and only %s fits. Raise --cache-size", o.path, report.Size(all.Bytes), report.Size(room)))
	}
}

func (o prefetchObserver) Progress(control.Tally) {}

func (o prefetchObserver) Fail(problem string) { o.fail(problem) }
