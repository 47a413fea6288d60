package fs

import (
	"slices"
	"sync"
	"time"

	"stagefs/internal/await"
)

// notifyPatience is how long a change waits for another mount's kernel to take note of it.
const notifyPatience = 200 * time.Millisecond

// Group is the mounts of one daemon. Each sees the others' changes at once, whatever its TTL.
// The zero value is an empty group.
type Group struct {
	mu     sync.Mutex
	mounts []*Mount // replaced, never changed
}

func (g *Group) join(m *Mount) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if m.config.Scratch == nil {
		g.mounts = append(slices.Clone(g.mounts), m)
	}
}

func (g *Group) leave(m *Mount) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.mounts = slices.DeleteFunc(slices.Clone(g.mounts), func(other *Mount) bool { return other == m })
}

func (g *Group) all() []*Mount {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.mounts
}

// covers reports whether an absolute path is in any mount's origin.
func (g *Group) covers(path string) bool {
	return slices.ContainsFunc(g.all(), func(m *Mount) bool { _, inside := m.relative(path); return inside })
}

// each calls tell for every other mount that shows a path of from's, with its own path for it.
func (g *Group) each(from *Mount, path string, tell func(peer *Mount, path string)) {
	for _, peer := range g.all() {
		if peer == from {
			continue
		}
		if theirs, inside := peer.relative(from.absolute(path)); inside {
			tell(peer, theirs)
		}
	}
}

// settle gives closes that have returned a moment to take effect.
func (g *Group) settle() {
	time.Sleep(releaseDelay)
	await.Until(notifyPatience, func() bool { return !slices.ContainsFunc(g.all(), (*Mount).isReleasing) })
}

// moved repeats a rename in the other mounts' tables, so that what is open there follows it.
func (g *Group) moved(from *Mount, oldPath, newPath string) {
	g.each(from, oldPath, func(peer *Mount, theirOld string) {
		theirNew, inside := peer.relative(from.absolute(newPath))
		peer.locked(func() {
			rn := renaming{from: peer.linkAt(theirOld), to: peer.linkAt(theirNew)}
			rn.moved, rn.victim = rn.from.child(), rn.to.child()
			if inside && rn.to.parent != nil && rn.moved != nil && rn.moved.pendingSave() == nil && rn.victim.pendingSave() == nil {
				peer.move(rn, false)
			}
		})
	})
}
