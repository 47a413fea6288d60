package fs

import (
	"iter"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/internal/origin"
)

// Copies yields what is cached at and below a path in the mount. A mount that is made for
// another user shows only what that user may read, since the cache holds others' files too.
func (m *Mount) Copies(path string) iter.Seq[cache.Copy] {
	return func(yield func(cache.Copy) bool) {
		if m.config.Scratch != nil {
			return
		}
		for found := range m.config.Cache.Copies(m.absolute(path)) {
			if (m.config.User == nil || m.userMayRead(found.Path)) && !yield(found) {
				return
			}
		}
	}
}

func (m *Mount) userMayRead(absolute string) (may bool) {
	c := m.self().impatient(true)
	path, _ := m.relative(absolute)
	m.locked(func() {
		n := m.nodeAt(path)
		may = n != nil && n.reader.admits(c.uid)
	})
	return may || m.origin.Access(c.Caller, origin.Target{Path: path}, unix.R_OK) == nil
}

// Evict forgets the data and metadata at and below a path in the mount, and ends its pins there.
func (m *Mount) Evict(path string) cache.Evicted {
	if m.config.Scratch != nil {
		return cache.Evicted{}
	}
	m.Settle(time.Second)
	var paths []string
	for found := range m.Copies(path) {
		m.user.Unpin(found.Path)
		paths = append(paths, found.Path)
	}
	var known []*node
	var names []place
	m.locked(func() {
		if at := m.linkAt(path); at.parent != nil && path != "." {
			names = append(names, place{at.parent.id, at.name})
		}
		for queue := []*node{m.nodeAt(path)}; len(queue) > 0 && queue[0] != nil; queue = queue[1:] {
			n := queue[0]
			if _, idle := m.unopened[n]; idle && n.file.handles == 0 {
				m.closeFile(n)
			}
			n.flags = n.flags&^pinned | expired
			if m.recordNode(n); n.lookups > 0 || n == m.root {
				known = append(known, n)
			}
			if n.dir == nil {
				continue
			}
			n.dir.listing, n.dir.scan = nil, nil
			for _, name := range n.dir.names() {
				child := n.dir.get(name)
				if queue = append(queue, child); child.lookups > 0 {
					names = append(names, place{n.id, name})
				}
			}
		}
	})
	m.briefly(endPatience, func() {
		for _, n := range known {
			m.device.DropPages(n.id, 0)
		}
		for _, where := range names {
			m.device.DropName(where.parent, where.name)
		}
	})
	m.forgetAbsent()
	return m.config.Cache.Evict(paths)
}
