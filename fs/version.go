package fs

import (
	"time"

	"stagefs/cache"
	"stagefs/internal/origin"
)

// settleTime is how long after a change another could still get the same timestamps.
const settleTime = 2 * time.Second

// instant is a time on the mount's own clock.
type instant = time.Duration

func (m *Mount) now() instant { return time.Since(m.started) }

// remaining is how much longer something learnt at asOf may be trusted.
func (m *Mount) remaining(asOf instant) time.Duration {
	if m.config.TTL == Forever {
		return 100 * 365 * 24 * time.Hour
	}
	return max(0, m.config.TTL-(m.now()-asOf))
}

func (m *Mount) fresh(n *node) bool {
	return !n.is(expired|changed) && m.remaining(n.asOf) > 0
}

// settled reports whether the node's version can tell this content from any later one.
// An origin's clock may be ahead of ours, so it is also enough to have known the version that long.
func (m *Mount) settled(n *node) bool {
	seen, young := m.young[n]
	return !n.is(changed) && (!young || !recent(n.attr) || m.now()-seen > settleTime)
}

func recent(attr origin.Attr) bool { return time.Since(time.Unix(0, attr.Ctime)) <= settleTime }

// noteVersion is for a node whose version has just been seen for the first time.
func (m *Mount) noteVersion(n *node) {
	if recent(n.attr) {
		m.young[n] = m.now()
	}
}

func versionOf(attr origin.Attr) cache.Version {
	return cache.Version{Inode: attr.Ino, Size: attr.Size, Mtime: attr.Mtime, Ctime: attr.Ctime}
}

// learn applies what a call that began at start said about a node's file. It returns false,
// and leaves the node alone, if that has to be another node.
func (m *Mount) learn(n *node, attr origin.Attr, start instant) bool {
	switch {
	case start < n.asOf:
		return true
	case n.attr.SameVersion(attr):
		m.counts.rechecks.Add(1)
	case !m.mayBecome(n, attr):
		return false
	}
	m.accept(n, attr, start)
	return true
}

func (m *Mount) mayBecome(n *node, attr origin.Attr) bool {
	f, same := n.file, n.attr.SameFile(attr)
	switch {
	case n.attr.Kind() != attr.Kind():
		return false
	case attr.IsDir(): // Working directories and open directories go by the id.
		return true
	case !attr.IsRegular(): // A symbolic link's inode number may have been used again.
		return same && (n.is(changed) || n.extra == nil || n.extra.target == nil)
	case m.frozen: // It may be open without our knowing.
		return false
	case f == nil:
		return same || n.attr.Nlink <= 1
	case f.backing != 0:
		return same && n.is(changed) && n.attr.Size == attr.Size && n.attr.Mtime == attr.Mtime
	}
	return same && (f.content == nil || len(f.writers) > 0 || len(f.locks) > 0)
}

// accept makes attr the node's version.
func (m *Mount) accept(n *node, attr origin.Attr, asOf instant) {
	flags, old := n.flags, n.attr
	isNew := !old.SameVersion(attr)
	if isNew {
		n.reader = nobody
		m.dropContent(n)
		if n.dir != nil && n.dir.listing != nil {
			n.dir.listing.expired = true
		}
	}
	if m.setAttr(n, attr); isNew {
		m.noteVersion(n)
	}
	n.asOf, n.flags = max(n.asOf, asOf), n.flags&^(expired|changed)
	if old != attr || flags&lastingFlags != n.flags&lastingFlags {
		m.recordNode(n)
	}
}

func (m *Mount) setAttr(n *node, attr origin.Attr) {
	if m.hardLinks[idOf(n.attr)] == n {
		delete(m.hardLinks, idOf(n.attr))
	}
	if attr.Nlink > 1 && !attr.IsDir() {
		m.hardLinks[idOf(attr)] = n
	}
	m.chargeScratch(n, attr)
	n.attr = attr
}

// dropContent stops serving a file from what was cached or paged in for it.
func (m *Mount) dropContent(n *node) {
	if !n.attr.IsRegular() {
		return
	}
	m.markStale(n)
	if f := n.file; f != nil && f.content != nil {
		m.after(f.content.Close)
		f.content = nil
	}
}

// markStale has the next open drop the kernel's pages. Scratch changes only through those pages.
func (m *Mount) markStale(n *node) {
	if n.file != nil {
		n.file.dropper = nil
	}
	if !n.is(stalePages) && m.config.Scratch == nil {
		n.flags |= stalePages
		m.recordNode(n)
	}
}

// touch notes that this daemon has changed a node, without knowing its attributes now.
func (m *Mount) touch(n *node) {
	n.asOf = m.now()
	m.dropContent(n)
	if !n.is(changed) {
		n.flags |= changed
		m.recordNode(n)
	}
}

// touchNames notes that this daemon has changed the names in a directory.
func (m *Mount) touchNames(dir *node) {
	m.touch(dir)
	dir.dir.changedAt, dir.dir.listing = dir.asOf, nil
}

// outdate gives up a node whose file has changed elsewhere. The kernel will ask for its name again.
func (m *Mount) outdate(n *node) {
	if at := n.link; n.is(named) && n != m.root {
		m.retire(n)
		m.background(func() { m.device.DropName(at.parent.id, at.name) })
	}
}
