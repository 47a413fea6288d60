package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// stream is an open directory. It is not journalled: its offsets mean the same in any listing.
type stream struct {
	open    *origin.File // from OPENDIR, until the first listing
	listing *listing
}

func (h handler) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return h.serve(&in.InHeader, func(r request) error {
		if r.node.dir == nil {
			return syscall.ENOTDIR
		}
		var known *listing
		var fresh, gone bool
		h.locked(func() {
			known, fresh = h.usable(r.caller, r.node)
			if gone = r.node.is(unlinked); fresh && known.shown {
				out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
			}
		})
		if out.Fh = r.id; h.config.TTL > 0 {
			out.OpenFlags |= fuse.FOPEN_CACHE_DIR
		}
		if fresh || gone {
			return nil
		}
		opened, err := h.openDir(r.impatient(known != nil), r.node)
		switch {
		case errors.Is(err, origin.ErrUnavailable):
			return nil
		case missing(err):
			return origin.ErrChanged
		case err == nil:
			h.locked(func() { h.streams[r.id] = &stream{open: opened.File} })
		}
		return err
	})
}

func (h handler) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return h.serve(&in.InHeader, func(r request) (err error) {
		var s stream
		h.locked(func() {
			if kept := h.streams[in.Fh]; kept != nil {
				s, kept.open = *kept, nil
			}
		})
		first := s.listing == nil
		if first || in.Offset == 0 {
			if s.listing, err = h.list(r.caller, r.node, s.open); err != nil {
				return err
			}
		}
		l, dots := s.listing, [2]uint64{}
		h.locked(func() {
			h.streams[in.Fh] = &stream{listing: l}
			// An OPENDIR without KEEP_CACHE has emptied the kernel's copy, which this now fills.
			l.shown = l.shown || first && in.Offset == 0 && len(h.streams) == 1
			parent := r.node.parent
			if parent == nil {
				parent = r.node
			}
			dots = [2]uint64{h.inode(r.node.attr.Dev, r.node.attr.Ino), h.inode(parent.attr.Dev, parent.attr.Ino)}
		})
		for at := in.Offset; at < firstCookie-1; at++ {
			out.AddDirEntry(fuse.DirEntry{Name: ".."[:at+1], Mode: unix.S_IFDIR, Ino: dots[at], Off: at + 1})
		}
		for _, e := range l.after(in.Offset) {
			if !out.AddDirEntry(fuse.DirEntry{Name: l.name(e), Mode: e.mode(), Ino: h.inode(l.dev, e.ino), Off: e.cookie}) {
				break
			}
		}
		return nil
	})
}

func (h handler) ReleaseDir(in *fuse.ReleaseIn) { h.locked(func() { h.closeStream(in.Fh) }) }

func (m *Mount) closeStream(id uint64) {
	if s := m.streams[id]; s != nil && s.open != nil {
		m.after(s.open.Close)
	}
	delete(m.streams, id)
}

func (h handler) FsyncDir(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return h.serve(&in.InHeader, func(r request) error {
		if h.config.ReadOnly {
			return nil
		}
		opened, err := h.openDir(r.caller, r.node)
		if missing(err) {
			return nil
		} else if err != nil {
			return err
		}
		defer opened.File.Close()
		return opened.File.Sync(r.Caller, false)
	})
}
