package fs

import (
	"iter"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// Copies yields what is cached at and below a path in the mount. A mount that is made for
// another user shows only what that user may read, since the cache holds others' files too.
func (m *Mount) Copies(path string) iter.Seq[cache.Copy] {
	return func(yield func(cache.Copy) bool) {
		if !m.policy.CachesData() {
			return
		}
		for found := range m.cache.Copies(m.paths.absolute(path)) {
			visible := m.config.User == nil || m.userMayRead(found.Path)
			if visible && !yield(found) {
				return
			}
		}
	}
}

func (m *Mount) userMayRead(absolute string) (may bool) {
	c := m.self().allowStale(true)
	path, _ := m.paths.relative(absolute)
	m.lock.Do(func() {
		n := m.nodes.NodeAt(path)
		may = n != nil && n.ReadableBy(c.uid)
	})
	return may || m.origin.Access(c.Caller, origin.Target{Path: origin.At(path)}, unix.R_OK) == nil
}

// Evict forgets the data and metadata at and below a path in the mount, and ends its pins there.
func (m *Mount) Evict(path string) cache.Evicted {
	if !m.policy.CachesData() {
		return cache.Evicted{}
	}
	m.Settle(time.Second)
	m.observer.prefetcher.Forget()
	m.peers.distrust()
	m.expireTree(path, func(n *node) { m.nodes.Clear(n, inode.Pinned) })
	var files []string
	for found := range m.Copies(path) {
		m.cache.Unpin(found.Path)
		files = append(files, found.Path)
	}
	return m.cache.Evict(files)
}
