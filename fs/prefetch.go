package fs

import (
	"context"

	"stagefs/fs/internal/prefetch"
)

// PlanPrefetch fetches the metadata at and below paths, which are relative to the mount's root.
// warn is told of each path that fails, here and in the plan's Run, from any goroutine.
// The caller must cancel ctx when it has finished with the plan.
func (m *Mount) PlanPrefetch(ctx context.Context, paths []string, warn func(error)) *prefetch.Plan {
	if !m.policy.CachesData() {
		paths = nil
	}
	return m.observer.prefetcher.Plan(ctx, paths, warn)
}
