package fs

import (
	"cmp"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/atomicsave"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/internal/origin"
)

// writes answers the requests that change a file's data or attributes, and those that close it.
type writes struct {
	*core
	files      *openFiles
	versions   *versions
	attributes *attributes
	saver      *saver
	neighbours *neighbours
}

// begin returns the handle of a request that changes a file's data, and makes the request act as
// whoever opened it: pages of a mapping are written back in nobody's name. endLocked follows a success.
func (w *writes) begin(r *request, fh uint64) (h *handle, err error) {
	waitErr := w.await(r.caller, func() bool {
		h = w.files.handles.byID[fh]
		if h == nil || h.origin == nil {
			err = syscall.EBADF
			return true
		}
		if save := pendingSaveLocked(h.node); save != nil && save.Copying {
			return false
		}
		r.As = h.as
		err = w.beginLocked(h)
		return true
	})
	return h, cmp.Or(waitErr, err)
}

func (w *writes) beginLocked(h *handle) error {
	n, f := h.node, h.node.Open
	if err := f.save.Failure(); err != nil {
		return err
	}
	if w.files.locks.LostLocked(n.ID(), h.id) {
		return syscall.EIO
	}
	h.writing++
	if h.leftOver {
		w.files.handles.update(h, func() { h.leftOver = false })
	}
	w.nodes.MarkChanged(n)
	w.nodes.Set(n, inode.Unsynced)
	if !f.written {
		f.written = true
		w.neighbours.fileChangedLocked(n)
	}
	return nil
}

// endLocked books the end of a change to a file's data, which has written the range from off to end.
func (w *writes) endLocked(h *handle, off, end int64) {
	n := h.node
	h.writing--
	if save := pendingSaveLocked(n); save != nil {
		save.Wrote(off, end) // The journal hears of it with the writer's name.
		if save.Copying {
			w.lock.Wake()
		}
	}
	w.nodes.Set(n, inode.Unsynced) // A sync may have begun meanwhile.
	w.nodes.MarkChanged(n)
	w.neighbours.tellOfFileLocked(n)
	if f := n.Open; f != nil {
		f.pages.shownSize = max(f.pages.shownSize, end)
		f.watch.volatile = true
	}
	if n.Attr().Mode&(unix.S_ISUID|unix.S_ISGID) != 0 { // The write may have cleared those bits.
		w.dropAttrLocked(n)
	}
	h.unflushed = true
	if end > h.reached {
		w.files.handles.update(h, func() { h.reached = end })
	}
}

func (w *writes) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	var written int
	code := w.serveChange(&in.InHeader, func(r request) error {
		fromMapping := in.WriteFlags&fuse.WRITE_CACHE != 0
		h, err := w.begin(&r, in.Fh)
		if err != nil && !fromMapping {
			return w.saver.told(r.node, err)
		}
		if err != nil {
			return err
		}
		off := int64(in.Offset)
		// Nobody else writes to a scratch, so there the kernel knows where the end is.
		appending := in.Flags&unix.O_APPEND != 0 && !fromMapping && w.policy.Shared()
		err = w.files.space.forData(r.caller, h, off, int64(len(data)), func() (err error) {
			if appending {
				written, off, err = w.append(r, h, data, int64(in.Offset))
			} else {
				written, err = writeAll(r.caller, h.origin, data, off)
			}
			return err
		})
		w.counts.written.Add(int64(written))
		w.lock.Do(func() {
			if w.files.locks.LostLocked(h.node.ID(), h.id) { // The write has waited for the remount.
				err = syscall.EIO
			}
			if err != nil {
				off, written = 0, 0
			}
			w.endLocked(h, off, off+int64(written))
			if f := h.node.Open; h.direct && f != nil && f.pages.mayExist {
				w.lock.After(func() { w.kernel.PagesFrom(h.node.ID(), off, invalidate.ForReads) })
			}
			if fromMapping && h.node.Open != nil {
				h.node.Open.watch.mapped = true
			}
		})
		switch {
		case err == nil:
			w.saver.wrote(r.caller, h.node)
		case fromMapping:
			w.lock.Do(func() { w.nodes.Set(h.node, inode.PagesLost) })
			w.saver.writeLost(r.caller, h.node, err)
			return err
		case errors.Is(err, origin.ErrEarlierWrite):
			w.saver.writeLost(r.caller, h.node, err)
		default:
			w.saver.writeFailed(r.caller, h.node, err)
		}
		return w.saver.told(h.node, err)
	})
	return uint32(written), code
}

// writeAll goes on after a short write until the origin says why, since many programs overlook one.
func writeAll(c caller, file *origin.File, data []byte, off int64) (written int, err error) {
	for written < len(data) {
		part, err := file.Write(c.Caller, data[written:], off+int64(written))
		if err != nil {
			return written, err
		}
		if part == 0 {
			return written, syscall.EIO
		}
		written += part
	}
	return written, nil
}

// append writes at the end that the origin sees, which other nodes may have moved past off.
// It returns how much it wrote, and where.
func (w *writes) append(r request, h *handle, data []byte, off int64) (written int, at int64, err error) {
	var armed, hasReaders bool
	w.lock.Do(func() { armed = h.appending == r.id })
	arm := func() {
		w.lock.Do(func() { w.files.handles.update(h, func() { h.appending = r.id }) })
	}
	done, err := h.origin.Append(r.Caller, data, armed, arm)
	if err != nil {
		return 0, 0, err
	}
	w.lock.Do(func() { hasReaders = h.node.Open != nil && h.node.Open.hasReadersLocked() })
	at = done.End - int64(done.N)
	switch {
	case h.onlyAppends() && hasReaders: // This handle bypasses the pages that the others read.
		w.kernel.PagesFrom(h.node.ID(), min(off, at), invalidate.ForReads)
	case !h.onlyAppends() && at != off: // The kernel has put the data in the wrong pages, and has them locked.
		w.kernel.PagesFrom(h.node.ID(), min(off, at), invalidate.NoWait)
	}
	return done.N, at, nil
}

func (w *writes) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return w.serveChange(&in.InHeader, func(r request) error {
		h, err := w.begin(&r, in.Fh)
		if err != nil {
			return err
		}
		off, size := int64(in.Offset), int64(in.Length)
		needed := size
		if in.Mode&unix.FALLOC_FL_PUNCH_HOLE != 0 {
			needed = 0
		}
		err = w.files.space.forData(r.caller, h, off, needed, func() error { return h.origin.Allocate(r.Caller, in.Mode, off, size) })
		// An error does not fail a save: it loses no data, and programs go on without the preallocation.
		w.lock.Do(func() {
			w.endLocked(h, 0, 0)
			if err == nil && in.Mode&unix.FALLOC_FL_KEEP_SIZE == 0 {
				w.files.saves.update(h.node, func(save *atomicsave.Save) { save.Wrote(off+size, off+size) })
			}
		})
		w.saver.wrote(r.caller, h.node)
		return err
	})
}

// WriteLost is for a write that the kernel failed while it was passing it to a server that died.
func (w *writes) WriteLost(id uint64) {
	w.lock.Do(func() {
		if n := w.nodes.Get(id); n != nil {
			w.nodes.FailWrite(n, syscall.EIO)
			w.files.saves.update(n, (*atomicsave.Save).WriteLost)
		}
	})
}
