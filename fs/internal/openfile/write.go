package openfile

import (
	"cmp"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// Write is one WRITE request.
type Write struct {
	Offset      int64
	Data        []byte
	Append      bool // the program wants it at the end of the file
	FromMapping bool // the kernel is writing dirty pages back, in nobody's name
}

// beginChange waits until a file's data may be changed, and counts the change as in progress.
// pick runs as a step. It returns the file, or nil if there is nothing to wait for.
func (t *Table) beginChange(c request.Caller, pick func() (*file, error), begun func(*file)) (err error) {
	waitErr := t.waiter.Await(c, func() bool {
		var f *file
		f, err = pick()
		if f == nil {
			return true
		}
		if f.writesHeld {
			return false
		}
		err = f.failed()
		if err == nil {
			f.writing++
			begun(f)
		}
		return true
	})
	return cmp.Or(waitErr, err)
}

func (t *Table) endChange(f *file) {
	f.writing--
	if f.writesHeld {
		t.lock.Wake()
	}
}

// BeginWrite returns the handle of a request that changes a file's data. EndWriteLocked follows a success.
func (t *Table) BeginWrite(c request.Caller, id uint64) (h *Handle, err error) {
	pick := func() (*file, error) {
		h = t.handles.byID[id]
		switch {
		case h == nil || h.origin == nil:
			return nil, syscall.EBADF
		case t.locks.LostLocked(h.Node().ID(), id):
			return nil, errLockLost
		}
		return h.file, nil
	}
	err = t.beginChange(c, pick, func(f *file) {
		if h.leftOver {
			t.handles.update(h, func() { h.leftOver = false })
		}
		t.nodes.MarkChanged(f.node)
		t.nodes.Mark(f.node, unsynced)
		if !f.state.isWritten() {
			t.apply(f, onWritten)
			t.neighbours.FileChangedLocked(f.node)
		}
	})
	return h, err
}

// BeginResize comes before a truncation, which fails if the file's save has, and never overlaps
// [Table.HoldWrites]. endLocked follows a success.
func (t *Table) BeginResize(c request.Caller, n *inode.Node) (endLocked func(), err error) {
	endLocked = func() {}
	pick := func() (*file, error) {
		if len(t.WritersLocked(n)) == 0 {
			return nil, nil
		}
		return t.fileOf(n), nil
	}
	err = t.beginChange(c, pick, func(f *file) { endLocked = func() { t.endChange(f) } })
	return endLocked, err
}

// Write makes a write on the origin, between BeginWrite and EndWriteLocked. It returns how much it
// wrote, and where.
func (t *Table) Write(r request.Request, h *Handle, w Write) (size int, at int64, err error) {
	// Nobody else writes to a scratch, so there the kernel knows where the end is.
	if w.Append && !w.FromMapping && t.policy.Shared() {
		size, at, err = t.append(r, h, w)
	} else {
		at = w.Offset
		size, err = writeAll(r.Caller, h.origin, w.Data, at)
	}
	return size, at, err
}

// writeAll goes on after a short write until the origin says why, since many programs overlook one.
func writeAll(c request.Caller, to *origin.File, data []byte, off int64) (size int, err error) {
	for size < len(data) {
		part, err := to.Write(c.Origin(), data[size:], off+int64(size))
		if err != nil {
			return size, err
		}
		if part == 0 {
			return size, fmt.Errorf("the origin took none of a write, and gave no error: %w", syscall.EIO)
		}
		size += part
	}
	return size, nil
}

// append writes at the end that the origin sees, which other nodes may have moved past the kernel's.
func (t *Table) append(r request.Request, h *Handle, w Write) (size int, at int64, err error) {
	var armed, hasReaders bool
	t.lock.Do(func() { armed = h.appending == r.ID })
	arm := func() {
		t.lock.Do(func() { t.handles.update(h, func() { h.appending = r.ID }) })
	}
	done, err := h.origin.Append(r.Origin(), w.Data, armed, arm)
	if err != nil {
		return 0, 0, err
	}
	t.lock.Do(func() { hasReaders = h.file.hasReaders() })
	at = done.End - int64(done.N)
	switch {
	case h.onlyAppends() && hasReaders: // This handle bypasses the pages that the others read.
		t.kernel.PagesFrom(h.Node().ID(), min(w.Offset, at), device.ForReads)
	case !h.onlyAppends() && at != w.Offset: // The kernel has put the data in the wrong pages, and has them locked.
		t.kernel.PagesFrom(h.Node().ID(), min(w.Offset, at), device.NoWait)
	}
	return done.N, at, nil
}

// CheckLockLocked is for a write that may have waited for a remount, which loses the file's locks.
func (t *Table) CheckLockLocked(h *Handle) error {
	if t.locks.LostLocked(h.Node().ID(), h.id) {
		return errLockLost
	}
	return nil
}

// EndWriteLocked books the end of a change to a file's data, which has written the range from off to end.
func (t *Table) EndWriteLocked(h *Handle, off, end int64, fromMapping bool) {
	f, n := h.file, h.Node()
	t.endChange(f)
	t.nodes.Mark(n, unsynced) // A sync may have begun meanwhile.
	t.nodes.MarkChanged(n)
	t.neighbours.TellOfFileLocked(n)
	f.pages.shownSize = max(f.pages.shownSize, end)
	f.watch.volatile = true
	f.watch.mapped = f.watch.mapped || fromMapping
	if n.Attr().Mode&(unix.S_ISUID|unix.S_ISGID) != 0 { // The write may have cleared those bits.
		t.invalidate.AttrLocked(n)
	}
	h.unflushed = true
	if end > h.reached {
		t.handles.update(h, func() { h.reached = end })
	}
}

// ShowDirectWriteLocked follows a write at that offset. If it has bypassed pages that others read, they are dropped.
func (t *Table) ShowDirectWriteLocked(h *Handle, off int64) {
	if h.direct && h.file.pages.mayExist {
		t.lock.After(func() { t.kernel.PagesFrom(h.Node().ID(), off, device.ForReads) })
	}
}

// TruncatedLocked books that a file has been given that size through the mount.
func (t *Table) TruncatedLocked(n *inode.Node, size int64) {
	if size == 0 { // Whatever went wrong with its old content no longer matters.
		t.forgetWriteErrors(n)
	}
	f := t.fileOf(n)
	if f == nil {
		return
	}
	f.pages.shownSize = size
	for _, h := range f.writers {
		if h.reached > size {
			t.handles.update(h, func() { h.reached = size })
		}
	}
}

// WriteFailedLocked notes that a file has a hole where a write should be.
func (t *Table) WriteFailedLocked(n *inode.Node, errno syscall.Errno) {
	t.nodes.Mark(n, writeFailed)
	t.writeErrors[n] = errno
}

// PagesLostLocked makes a file's reads fail, since pages of a mapping could not be written.
func (t *Table) PagesLostLocked(n *inode.Node) { t.nodes.Mark(n, pagesLost) }

// WriteErrorLocked is the error of the last write that has failed since a file was last empty, or nil.
func (t *Table) WriteErrorLocked(n *inode.Node) error {
	if !n.HasMark(writeFailed) {
		return nil
	}
	return cmp.Or(t.writeErrors[n], syscall.EIO)
}

func (t *Table) forgetWriteErrors(n *inode.Node) {
	t.nodes.Unmark(n, writeFailed|pagesLost)
	delete(t.writeErrors, n)
}
