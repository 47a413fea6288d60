package job

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

// maxPrefetchWarnings is how many of a prefetch's problems are printed.
const maxPrefetchWarnings = 5

// startPrefetch fills the cache with the paths of --prefetch until stop is called. A prefetch only
// buys speed, so its problems are warnings. stop does not wait, because the origin may hang.
func (p *plan) startPrefetch(s *stage) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var mu sync.Mutex
	warnings := 0
	warn := func(problem string) {
		mu.Lock()
		defer mu.Unlock()
		warnings++
		if warnings <= maxPrefetchWarnings && ctx.Err() == nil {
			p.warn("--prefetch: " + report.PrintableMessage(problem))
		}
	}
	all := slices.Clone(s.mounts)
	go func() {
		for _, path := range p.Prefetch { // One after another, so that the first named is the first there.
			if err := prefetch(ctx, all, s.borrowed, path, warn); err != nil {
				warn(err.Error())
			}
		}
	}()
	return cancel
}

func prefetch(ctx context.Context, all []mount, loans []borrowed, typed string, warn func(string)) error {
	path, err := mounts.Abs(typed)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return err
	}
	holders := slices.DeleteFunc(slices.Clone(all), func(m mount) bool {
		return m.spec.Scratch != nil || !mounts.Within(path, string(m.spec.Origin))
	})
	for _, loan := range slices.Backward(loans) {
		// A mount of our own inside the borrowed one hides that part of it.
		hidden := slices.ContainsFunc(holders, func(m mount) bool { return mounts.Within(string(m.spec.Origin), loan.origin) })
		if mounts.Within(path, loan.origin) && !hidden {
			return loan.prefetch(ctx, path)
		}
	}
	if len(holders) == 0 {
		return fmt.Errorf("%q is in none of the origins that this run caches. Name it before -- too", path)
	}
	innermost := slices.MaxFunc(holders, func(a, b mount) int { return len(a.spec.Origin) - len(b.spec.Origin) })
	inside, err := filepath.Rel(cmp.Or(innermost.directory, string(innermost.spec.Origin)), path)
	if err != nil {
		return err
	}
	return innermost.keeper.Prefetch(ctx, control.Path(inside), func(answer control.Message) {
		for _, problem := range answer.Warnings {
			warn(problem)
		}
		if answer.Op == control.OpPlan && answer.Tally != nil && answer.Tally.Bytes > answer.Room {
			warn(fmt.Sprintf("%q has %s, and only %s fits. Raise --cache-size", path, report.Size(answer.Tally.Bytes), report.Size(answer.Room)))
		}
	})
}
