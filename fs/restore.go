package fs

import (
	"time"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
)

// restore opens the journal, and takes up what earlier servers knew and held.
func (m *Mount) restore() error {
	nodes := inode.NewJournalled(m.nodes)
	err := m.records.Open(m.config.Journal, nodes, m.files.handles, m.files.saves, m.inFlight, m.backups, m.counts)
	if err != nil {
		return err
	}
	m.inFlight.restore()
	m.lock.Do(func() {
		nodes.Restore()
		if m.records.Incomplete() { // The kernel may know ids that we do not, and they must not get a new meaning.
			m.nodes.SkipIDs(uint64(time.Now().UnixMicro()))
		}
		m.restoreHandlesLocked()
		m.files.saves.restore()
		m.restoreLocksLocked()
		if m.counts.inherited {
			m.counts.takeovers.Add(1)
		}
		m.counts.Snapshot()
	})
	for key, fd := range m.config.Held { // What is left belongs to nothing any more.
		m.config.Keeper.Drop(key)
		go unix.Close(fd) // It may hang.
	}
	m.config.Held = nil
	return nil
}

// takeHeld returns the descriptor that the keeper held under key, if it did.
func (m *Mount) takeHeld(key string) (int, bool) {
	fd, held := m.config.Held[key]
	delete(m.config.Held, key)
	return fd, held
}

func (m *Mount) restoreHandlesLocked() {
	for _, r := range m.files.handles.replayed {
		if n := m.nodes.Get(r.node); n != nil {
			m.restoreHandleLocked(n, r)
		}
	}
	m.files.handles.replayed = nil
}

func (m *Mount) restoreHandleLocked(n *node, r handleRecord) {
	h := &handle{id: r.id, node: n, flags: r.flags, as: m.config.User, leftOver: r.leftOver, appending: r.appending, reached: r.reached}
	if r.hasIdentity {
		h.as = &r.identity
	}
	m.files.addHandleLocked(h)
	f := n.Open
	f.backing = backing{id: r.backing, file: r.backingFile}
	if fd, held := m.takeHeld(sourceKey(n)); held {
		m.files.sourceLocked(n).Adopt(fd)
		f.sourcePinned = true
	}
	if !h.writes() {
		return
	}
	h.origin = m.origin.Known(n.Attr().Ino, int(h.flags), m.paths.locator(n))
	h.direct = r.direct
	f.pages.mayExist = true
	h.unflushed = true
	h.inherited = true
	f.written = f.written || n.Is(inode.Changed)
	if fd, held := m.takeHeld(h.key()); held {
		h.origin.Adopt(fd)
		h.held = true
	}
}

func (m *Mount) restoreLocksLocked() {
	isOpen := func(handle uint64) bool { return m.files.handles.byID[handle] != nil }
	for key, fd := range m.config.Held {
		if m.files.locks.AdoptLocked(m.origin, key, fd, isOpen) {
			delete(m.config.Held, key)
		}
	}
}

// reclaim tells the cache which entries this mount has used, pinned or open under earlier servers,
// and takes up the watch on open files.
func (m *Mount) reclaim() {
	defer m.cache.Declare()
	<-m.cache.Ready()
	if !m.policy.CachesData() || !m.counts.inherited {
		return
	}
	m.lock.Do(func() {
		for n := range m.nodes.All() {
			if n.Open != nil {
				m.files.contentLocked(n)
				m.versions.watchLocked(n)
			}
			if !n.WasRead() && !n.Is(inode.Pinned) {
				continue
			}
			if path, ok := m.paths.absoluteOfLocked(n); ok {
				pin := n.Is(inode.Pinned)
				m.lock.After(func() { m.cache.Keep(path, pin) })
			}
		}
	})
}
