package fs

import (
	"iter"
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// Copies yields what is cached at and below a path in the mount. A mount that is made for
// another user shows only what that user may read, since the cache holds others' files too.
func (m *Mount) Copies(path string) iter.Seq[cache.Copy] {
	h := m.handler
	return func(yield func(cache.Copy) bool) {
		if !h.policy.CachesData() {
			return
		}
		for found := range h.config.Cache.Copies(h.paths.Absolute(path)) {
			visible := h.config.User == nil || m.userMayRead(found.Path)
			if visible && !yield(found) {
				return
			}
		}
	}
}

func (m *Mount) userMayRead(absolute string) (may bool) {
	h := m.handler
	c := h.self.WithStale(true)
	path, _ := h.paths.Relative(absolute)
	h.lock.Do(func() {
		n := h.nodes.NodeAt(path)
		may = n != nil && n.ReadableBy(c.UID)
	})
	return may || h.origin.Access(c.Origin(), origin.Target{Path: origin.At(path)}, unix.R_OK) == nil
}

// Evict forgets the data and metadata at and below some paths in the mount, and ends its pins there.
// It waits for closes and asks the daemon once for all of them, because a list may have thousands.
func (m *Mount) Evict(paths []string) cache.Evicted {
	h := m.handler
	if !h.policy.CachesData() {
		return cache.Evicted{}
	}
	m.Settle(briefly)
	m.prefetcher.Forget()
	h.invalidate.NoteChange()
	var files []string
	for _, path := range paths {
		h.invalidate.Tree(path, func(n *inode.Node) { h.nodes.Clear(n, inode.Pinned) })
		for found := range m.Copies(path) {
			h.config.Cache.Unpin(found.Path)
			files = append(files, found.Path)
		}
	}
	slices.Sort(files)
	return h.config.Cache.Evict(slices.Compact(files))
}
