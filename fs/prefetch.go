package fs

import (
	"context"
	"fmt"

	"stagefs/fs/internal/prefetch"
)

// Prefetch is a plan to copy files into the cache.
type Prefetch struct {
	// Files and Bytes are what was asked for, and Room is the most that can fit.
	Files, Bytes, Room int64

	plan *prefetch.Plan
}

// Progress is what a prefetch has done so far.
type Progress struct {
	Files, Bytes    int64
	Skipped, Failed int64 // files without room, and paths with an error
}

// PlanPrefetch fetches the metadata at and below paths, which are relative to the mount's root.
// warn is told of each path that fails, here and in Run, from any goroutine.
// The caller must cancel ctx when it has finished with the plan.
func (m *Mount) PlanPrefetch(ctx context.Context, paths []string, warn func(error)) *Prefetch {
	room := m.cache.Room()
	plan := prefetch.NewPlan(m.tree, m.cache, room, m.config.User, func(path string, err error) {
		if escape, ok := err.(prefetch.Escape); ok {
			warn(fmt.Errorf("left out %q, which is a symbolic link to %q, outside the mount", m.paths.absolute(path), escape.Target))
			return
		}
		warn(fmt.Errorf("cannot prefetch %q: %w", m.paths.absolute(path), errnoOf(err)))
	})
	if m.policy.CachesData() {
		plan.Add(ctx, paths)
	}
	files, bytes := plan.Size()
	return &Prefetch{Files: files, Bytes: bytes, Room: room.Bytes, plan: plan}
}

// Run copies the files, displacing whatever has not been used since the plan was begun.
// With pin, they stay until the mount ends.
func (p *Prefetch) Run(ctx context.Context, pin bool) { p.plan.Run(ctx, pin) }

// Progress may be called during Run.
func (p *Prefetch) Progress() Progress { return Progress(p.plan.Progress()) }
