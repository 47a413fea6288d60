package openfile

import (
	"time"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/reread"
	"stagefs/internal/origin"
)

// With AUTO_INVAL_DATA the kernel asks for an open file's attributes before a read, unless it still
// trusts them, and drops the file's pages if the size or the mtime has moved. So a read is as fresh
// as on the origin's own client, on any kernel.

// A program streams a file if that many reads have each come within streamGap of the one before.
// Asking the origin for each would make a cached file no quicker than the origin's.
const streamAfter = 32

// readChecks is what the looks before an open file's reads have found.
type readChecks struct {
	run     int           // how many have come in quick succession
	began   inode.Instant // when the first of those came
	nextDue inode.Instant // when the last answer ran out
	nudge   time.Duration // what was last added to the mtime

	confirmedSize *int64 // what the kernel was last found to have, if we have looked
}

// edit is a change in place, made elsewhere, that an open file's readers could not follow.
type edit struct {
	attr    origin.Attr // the file as it was last seen
	asOf    inode.Instant
	readers reread.Detector
}

// pendingEdit returns the edit whose bytes a file's readers have yet to get, or nil. A file that
// has only been removed or replaced has none. f may be nil.
func (f *file) pendingEdit() *edit {
	if f == nil || f.state != edited {
		return nil
	}
	old, now := f.node.Attr(), f.edit.attr
	if now.Nlink == 0 && now.Size == old.Size && now.Mtime == old.Mtime {
		return nil
	}
	return f.edit
}

// shownAttr is what stat gives. An edit shows at once, since that is how a program learns to read again.
func (f *file) shownAttr() origin.Attr {
	if f.state == edited {
		return f.edit.attr
	}
	return f.node.Attr()
}

// AttrLocked is what stat gives for a node, open or not, and how long the kernel may trust it.
func (t *Table) AttrLocked(n *inode.Node) (attr origin.Attr, timeout time.Duration) {
	attr = n.Attr()
	f := t.fileOf(n)
	if f != nil {
		attr = f.shownAttr()
	}
	if !t.nodes.Fresh(n) || f.pendingEdit() != nil {
		return attr, 0
	}
	return attr, t.nodes.RemainingFor(n, n.AsOf())
}

// HasContentLocked reports whether a handle's file is read from a copy.
func (h *Handle) HasContentLocked() bool { return h.file.content != nil }

// AttrBeforeReadLocked is AttrLocked for the GETATTR that comes before a read or a seek to the end.
// thread is the reader, as the kernel numbers it.
func (t *Table) AttrBeforeReadLocked(n *inode.Node, thread uint32) (attr origin.Attr, timeout time.Duration) {
	attr, timeout = t.AttrLocked(n)
	f := t.fileOf(n)
	if f == nil {
		return attr, timeout
	}
	t.confirmSize(f, thread)
	switch pending := f.pendingEdit(); {
	case pending != nil:
		// The kernel ends a read at this size without asking us, and we do not know yet which version it is for.
		attr.Size = max(n.Attr().Size, pending.attr.Size)
		pending.readers.AboutToRead(thread)
		f.checks.dropPages(&attr)
	case f.watch.pagesInDoubt() && t.needsWatch(f) && t.origin.Down() == nil:
		f.checks.dropPages(&attr)
		timeout = 0
		t.lock.After(func() { t.kernel.PagesBeforeRead(n.ID(), thread) })
	case timeout == 0 && len(f.writers) == 0 && !t.needsWatch(f):
		timeout = f.checks.trustAtRest(t.nodes.Now())
	}
	t.showSize(f, attr.Size)
	return attr, timeout
}

// confirmSize is for a kernel that may still have the size of an earlier version. A writer's kernel
// knows better than we do, and a size that grows while the file is open is left to [Table.showSize].
func (t *Table) confirmSize(f *file, reader uint32) {
	n, size := f.node, f.node.Attr().Size
	isOursToGive := len(f.writers) == 0 && f.state != edited && size <= f.pages.shownSize
	isConfirmed := f.checks.confirmedSize != nil && *f.checks.confirmedSize == size
	if !isOursToGive || isConfirmed || !n.HasMark(stalePages) || t.origin.Down() != nil {
		return
	}
	t.lock.After(func() {
		t.kernel.SizeBeforeRead(n.ID(), reader, size)
		t.lock.Do(func() { f.checks.confirmedSize = &size })
	})
}

// dropPages gives a reply an mtime that the kernel has not seen, since the real one may be too coarse
// to show a change. The reply must have no timeout, so that no stat gives that mtime. A notification
// would do as well, but the kernel would then ignore the reply's size.
func (c *readChecks) dropPages(attr *origin.Attr) {
	c.nudge = c.nudge%(time.Second-1) + 1
	attr.Mtime += int64(c.nudge)
}

// trustAtRest is how long the kernel may read a file that nobody is writing without asking again.
// That grows with the stream, so a short one ends as fresh as any other read.
func (c *readChecks) trustAtRest(now inode.Instant) (timeout time.Duration) {
	if now-c.nextDue > streamGap {
		c.run = 0
		c.began = now
	}
	c.run++
	if c.run > streamAfter {
		timeout = min(now-c.began, longestStreamTrust)
	}
	c.nextDue = now + timeout
	return timeout
}

// noteRead moves an edited file's readers on to the new version, if this READ reads it again.
func (t *Table) noteRead(f *file, read Read) {
	pending := f.pendingEdit()
	if pending == nil {
		return
	}
	readsAgain := pending.readers.ReadsAgain(read.Thread, read.Handle, read.Offset, t.nodes.Now())
	// Among several threads, one that starts over may go unnoticed. It must not get an error for that.
	wouldFail := read.Offset == 0 && f.crossesOldEnd(int64(len(read.Dest)))
	if readsAgain || wouldFail {
		t.nodes.SetVersion(f.node, pending.attr, pending.asOf)
		t.watch(f)
	}
}

// crossesOldEnd reports whether a READ up to end cannot get the old version of a file that an
// edit has made longer. The kernel has the new size, and could fill the gap with zeros.
func (f *file) crossesOldEnd(end int64) bool {
	pending := f.pendingEdit()
	return pending != nil && min(end, pending.attr.Size) > f.node.Attr().Size
}
