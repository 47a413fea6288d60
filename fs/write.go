package fs

import (
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// writer returns the handle of a request that changes a file's data, and makes the request
// act as whoever opened it: pages of a mapping are written back in nobody's name.
func (m *Mount) writer(r *request, fh uint64) (h *handle, err error) {
	m.locked(func() {
		if h = m.handles[fh]; h == nil || h.origin == nil {
			err = syscall.EBADF
			return
		}
		f := h.node.file
		if r.As = h.as; f.save != nil && f.save.failure != 0 {
			err = f.save.failure
			return
		}
		if h.lostLock() {
			err = syscall.EIO
			return
		}
		m.touch(h.node)
		if !f.written {
			f.written = true
			m.announce(h.node)
		}
	})
	return h, err
}

// wrote books the end of a change to a file's data, which has made the file at least that long.
func (m *Mount) wrote(r request, h *handle, end int64, err error) {
	m.locked(func() {
		m.touch(h.node)
		m.tellPeers(h.node)
		if f := h.node.file; f != nil {
			f.shown = max(f.shown, end)
		}
		if h.node.attr.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
			m.after(func() { m.device.DropAttr(h.node.id) })
		}
		if h.unflushed = true; end > h.reached && m.handles[h.id] == h {
			h.reached = end
			m.recordHandle(h)
		}
	})
	m.saveWrote(r.caller, h.node, err)
}

func (h handler) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	var n int
	code := h.change(&in.InHeader, func(r request) error {
		w, err := h.writer(&r, in.Fh)
		if err != nil {
			return err
		}
		off := int64(in.Offset)
		// Nobody else writes to scratch, so there the kernel knows where the end is.
		appending := in.Flags&unix.O_APPEND != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0 && h.config.Scratch == nil
		if appending {
			n, off, err = h.append(r, w, data, off)
		} else {
			err = h.grow(r.caller, w, off, int64(len(data)), func() error {
				// Many programs overlook a short write, so go on until the origin says why.
				for n = 0; n < len(data); {
					part, err := w.origin.Write(r.Caller, data[n:], off+int64(n))
					if err != nil {
						return err
					} else if n += part; part == 0 {
						return syscall.EIO
					}
				}
				return nil
			})
		}
		h.counts.written.Add(int64(n))
		h.locked(func() {
			if w.lostLock() { // The write has waited for the remount.
				err = syscall.EIO
			}
		})
		if err != nil {
			off, n = 0, 0
		}
		h.wrote(r, w, off+int64(n), err)
		return err
	})
	return uint32(n), code
}

// append writes at the end that the origin sees, which other nodes may have moved past off.
// It returns how much it wrote, and where.
func (m *Mount) append(r request, h *handle, data []byte, off int64) (int, int64, error) {
	var armed, shared bool
	m.locked(func() { armed = h.appending == r.id })
	done, err := h.origin.Append(r.Caller, data, armed, func() {
		m.locked(func() {
			if h.appending = r.id; m.handles[h.id] == h {
				m.recordHandle(h)
			}
		})
	})
	if err != nil {
		return 0, 0, err
	}
	m.locked(func() { shared = h.node.file != nil && h.node.file.handles > len(h.node.file.writers) || h.reads() })
	id, began := h.node.id, done.End-int64(done.N)
	switch {
	case !h.reads() && h.flags&unix.O_APPEND != 0:
		if shared { // This handle bypasses the pages that the others read.
			m.briefly(time.Second, func() { m.device.DropPages(id, min(off, began)) })
		}
	case began != off: // The kernel has put the data in the wrong pages, and has them locked.
		m.background(func() { m.device.DropPages(id, min(off, began)) })
	}
	return done.N, began, nil
}

func (h handler) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return h.change(&in.InHeader, func(r request) error {
		w, err := h.writer(&r, in.Fh)
		if err != nil {
			return err
		}
		off, size := int64(in.Offset), int64(in.Length)
		claim := size
		if in.Mode&unix.FALLOC_FL_PUNCH_HOLE != 0 {
			claim = 0
		}
		err = h.grow(r.caller, w, off, claim, func() error { return w.origin.Allocate(r.Caller, in.Mode, off, size) })
		// A refusal loses no data, and programs go on without the preallocation.
		h.wrote(r, w, 0, nil)
		return err
	})
}
