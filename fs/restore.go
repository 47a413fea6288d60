package fs

import (
	"time"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
)

// restore opens the journal, and takes up what earlier servers knew and held.
func (m *Mount) restore() error {
	h := m.handler
	nodes := inode.NewJournalled(h.nodes)
	owners := append(h.saves.Journalled(), nodes, h.files.Journalled(), h.changes, h.rights, h.counts)
	if err := m.records.Open(h.config.Journal, owners...); err != nil {
		return err
	}
	h.changes.Restore(h.origin)
	h.lock.Do(func() {
		nodes.Restore()
		if m.records.Incomplete() { // The kernel may know ids that we do not, and they must not get a new meaning.
			h.nodes.SkipIDs(uint64(time.Now().UnixMicro()))
		}
		h.files.RestoreLocked(m.takeHeld)
		h.saves.RestoreLocked()
		m.restoreLocksLocked()
		h.counts.StartLocked()
	})
	for key, fd := range h.config.Held { // What is left belongs to nothing any more.
		h.config.Keeper.Drop(key)
		go unix.Close(fd) // It may hang.
	}
	h.config.Held = nil
	return nil
}

// takeHeld returns the descriptor that the keeper held under key, if it did.
func (m *Mount) takeHeld(key string) (int, bool) {
	fd, held := m.handler.config.Held[key]
	delete(m.handler.config.Held, key)
	return fd, held
}

func (m *Mount) restoreLocksLocked() {
	h := m.handler
	isOpen := func(handle uint64) bool { return h.files.HandleLocked(handle) != nil }
	for key, fd := range h.config.Held {
		if h.locks.AdoptLocked(h.origin, key, fd, isOpen) {
			delete(h.config.Held, key)
		}
	}
}

// reclaim tells the cache which entries this mount has used, pinned or open under earlier servers,
// and takes up the watch on open files.
func (m *Mount) reclaim() {
	h, copies := m.handler, m.handler.config.Cache
	defer copies.Declare()
	<-copies.Ready()
	if !h.policy.CachesData() || !h.counts.Inherited() {
		return
	}
	h.lock.Do(func() {
		h.files.ResumeLocked()
		for n := range h.nodes.All() {
			if !n.WasRead() && !n.Is(inode.Pinned) {
				continue
			}
			if path, ok := h.paths.AbsoluteOfLocked(n); ok {
				pin := n.Is(inode.Pinned)
				h.lock.After(func() { copies.Keep(path, pin) })
			}
		}
	})
}
