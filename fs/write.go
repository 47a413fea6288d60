package fs

import (
	"cmp"
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// beginWrite returns the handle of a request that changes a file's data, and makes the request act as
// whoever opened it: pages of a mapping are written back in nobody's name.
func (h *handler) beginWrite(r *request.Request, id uint64) (*openfile.Handle, error) {
	open, err := h.files.BeginWrite(r.Caller, id)
	if err == nil {
		r.As = open.As()
	}
	return open, err
}

func (h *handler) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	w := openfile.Write{
		Offset: int64(in.Offset), Data: data,
		Append: in.Flags&unix.O_APPEND != 0, FromMapping: in.WriteFlags&fuse.WRITE_CACHE != 0,
	}
	var size int
	code := h.serveChange(&in.InHeader, func(r request.Request) error {
		open, err := h.beginWrite(&r, in.Fh)
		if err == nil {
			size, err = h.write(r, open, w)
			h.afterWrite(r, w, err)
		}
		if w.FromMapping { // No program hears of it.
			return err
		}
		return h.saves.Told(r.Node, err)
	})
	return uint32(size), code
}

func (h *handler) write(r request.Request, open *openfile.Handle, w openfile.Write) (size int, err error) {
	var at int64
	err = h.space.ForData(r.Caller, r.Node, open.Origin(), w.Offset, int64(len(w.Data)), func() (err error) {
		size, at, err = h.files.Write(r, open, w)
		return err
	})
	h.counts.Written.Add(int64(size))
	h.lock.Do(func() {
		err = cmp.Or(h.files.CheckLockLocked(open), err)
		if err != nil {
			at, size = 0, 0
		}
		h.saves.WroteLocked(r.Node, at, at+int64(size))
		h.files.EndWriteLocked(open, at, at+int64(size), w.FromMapping)
		if !w.FromMapping { // Its data is in the pages, which the kernel keeps locked until this reply.
			h.files.ShowDirectWriteLocked(open, at)
		}
	})
	return size, err
}

// afterWrite tells a file's save, if it has one, how a write has gone.
func (h *handler) afterWrite(r request.Request, w openfile.Write, err error) {
	switch {
	case err == nil:
		h.saves.NoteWriter(r.Caller, r.Node)
	case w.FromMapping:
		h.lock.Do(func() { h.files.PagesLostLocked(r.Node) })
		h.saves.WriteLost(r.Caller, r.Node, err)
	case errors.Is(err, origin.ErrEarlierWrite):
		h.saves.WriteLost(r.Caller, r.Node, err)
	default:
		h.saves.WriteFailed(r.Caller, r.Node, err)
	}
}

func (h *handler) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return h.serveChange(&in.InHeader, func(r request.Request) error {
		open, err := h.beginWrite(&r, in.Fh)
		if err != nil {
			return err
		}
		off, size := int64(in.Offset), int64(in.Length)
		needed := size
		if in.Mode&unix.FALLOC_FL_PUNCH_HOLE != 0 {
			needed = 0
		}
		err = h.space.ForData(r.Caller, r.Node, open.Origin(), off, needed, func() error {
			return open.Origin().Allocate(r.Origin(), in.Mode, off, size)
		})
		// An error does not fail a save: it loses no data, and programs go on without the preallocation.
		h.lock.Do(func() {
			if err == nil && in.Mode&unix.FALLOC_FL_KEEP_SIZE == 0 {
				h.saves.WroteLocked(r.Node, off+size, off+size)
			}
			h.files.EndWriteLocked(open, 0, 0, false)
		})
		h.saves.NoteWriter(r.Caller, r.Node)
		return err
	})
}

// WriteLost is for a write that the kernel failed while it was passing it to a server that died.
func (h *handler) WriteLost(id uint64) {
	h.lock.Do(func() {
		if n := h.nodes.Get(id); n != nil {
			h.saves.TornLocked(n)
		}
	})
}
