package openfile

import (
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
)

// Journalled is the handles as the journal sees them.
func (t *Table) Journalled() journal.Owner { return t.handles }

// RestoreLocked opens the handles of earlier servers, once the nodes are back. takeHeld gives the
// descriptor that the keeper has held under a key.
func (t *Table) RestoreLocked(takeHeld func(key string) (fd int, held bool)) {
	for _, r := range t.handles.replayed {
		if n := t.nodes.Get(r.node); n != nil {
			t.restoreHandle(n, r, takeHeld)
		}
	}
	t.handles.replayed = nil
}

func (t *Table) restoreHandle(n *inode.Node, r handleRecord, takeHeld func(string) (int, bool)) {
	h := &Handle{id: r.id, flags: r.flags, as: t.handles.user, leftOver: r.leftOver, appending: r.appending, reached: r.reached}
	if r.hasIdentity {
		h.as = &r.identity
	}
	t.AddLocked(h, n)
	t.listener.AttrChangingLocked(n, n.Attr()) // A removed file takes room only while it is open.
	f := h.file
	switch {
	case r.failure != 0:
		t.enter(f, discarded)
		f.failure = r.failure
	case r.backing != 0:
		t.enter(f, passthrough)
		f.backing = backing{id: r.backing, file: r.backingFile}
	case f.state == young && n.HasMark(wasLive):
		t.enter(f, live)
	}
	if fd, held := takeHeld(sourceKey(n)); held {
		t.sourceOf(f).Adopt(fd)
		f.sourcePinned = true
	}
	if !h.Writes() {
		return
	}
	h.origin = t.origin.Known(n.Attr().Ino, int(h.flags), t.paths.Locator(n))
	h.direct = r.direct
	h.unflushed = true
	h.inherited = true
	f.pages.mayExist = true
	if n.Is(inode.Changed) {
		t.apply(f, onWritten)
	}
	if fd, held := takeHeld(h.key()); held {
		h.origin.Adopt(fd)
		h.held = true
	}
}

// ResumeLocked takes up the copies and the watches of restored files, once the cache has been reached.
func (t *Table) ResumeLocked() {
	for _, f := range t.files {
		t.contentOf(f)
		t.watch(f)
		t.lock.Pace()
	}
}
