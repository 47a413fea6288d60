package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

func (h handler) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return h.change(&in.InHeader, func(r request) error {
		n, change := r.node, changeOf(in)
		var writer *handle
		var err error
		h.locked(func() {
			if fh, ok := in.GetFh(); ok && h.handles[fh] != nil && h.handles[fh].origin != nil {
				writer = h.handles[fh]
			} else if change.Size != nil {
				err = h.leavePassthrough(n)
			}
			if h.config.OwnIDs && change.UID != nil && change.GID != nil && n.attr.UID != ownUID {
				change.UID, change.GID = nil, nil // It asks for what it was shown.
			}
		})
		if err != nil {
			return err
		}
		if change.Mode != nil && *change.Mode&0o400 == 0 {
			h.secure(r.caller, n)
		}
		set := func(t origin.Target) (origin.Attr, error) { return h.origin.SetAttr(r.Caller, t, change) }
		if writer != nil {
			set = func(origin.Target) (origin.Attr, error) {
				return h.origin.SetAttr(r.Caller, origin.Target{File: writer.origin}, change)
			}
		} else if change.Size != nil {
			set = h.byName(r.caller, n, set)
		}
		err = h.alter(r.caller, n, set)
		if errors.Is(err, syscall.EPERM) && setsNothing(in) { // The write that follows will clear the bits.
			err = nil
		}
		if change.Size != nil {
			h.afterResize(r.caller, n, *change.Size, err)
		}
		h.locked(func() { out.SetTimeout(h.fillAttr(n, &out.Attr)) })
		return err
	})
}

// byName makes truncate(2) answer to the file's mode, not to whoever has it open for writing.
func (m *Mount) byName(c caller, n *node, set func(origin.Target) (origin.Attr, error)) func(origin.Target) (origin.Attr, error) {
	return func(t origin.Target) (origin.Attr, error) {
		if t.File != nil {
			if err := m.origin.Access(c.Caller, t, unix.W_OK); err != nil {
				return origin.Attr{}, err
			}
		}
		return set(t)
	}
}

// alter runs a change of a node's attributes, which returns the new ones.
func (m *Mount) alter(c caller, n *node, change func(origin.Target) (origin.Attr, error)) error {
	var attr origin.Attr
	err := m.onTarget(c, n, func(t origin.Target) (err error) {
		attr, err = change(t)
		return err
	})
	if err != nil {
		return err
	}
	m.locked(func() {
		if n.dir != nil || n.attr.SameFile(attr) {
			// The origin's clock may be too coarse to show the change.
			n.reader = nobody
			m.dropContent(n)
			m.accept(n, attr, m.now())
			m.announce(n)
		} else {
			m.outdate(n)
			err = origin.ErrChanged
		}
	})
	return err
}

func changeOf(in *fuse.SetAttrIn) (change origin.Change) {
	if mode, ok := in.GetMode(); ok {
		change.Mode = &mode
	}
	if uid, ok := in.GetUID(); ok {
		change.UID = &uid
	}
	if gid, ok := in.GetGID(); ok {
		change.GID = &gid
	}
	if size, ok := in.GetSize(); ok {
		change.Size = new(int64(size))
	}
	timeOf := func(set, now uint32, seconds uint64, nanoseconds uint32) unix.Timespec {
		switch {
		case in.Valid&set == 0:
			return unix.Timespec{Nsec: unix.UTIME_OMIT}
		case in.Valid&now != 0:
			return unix.Timespec{Nsec: unix.UTIME_NOW}
		}
		return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanoseconds)}
	}
	// Truncating moves the times by itself, and needs less right to.
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) != 0 && change.Size == nil {
		change.Times = &[2]unix.Timespec{
			timeOf(fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
			timeOf(fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
		}
	}
	if setsNothing(in) {
		change.UID = new(^uint32(0))
	}
	return change
}

// setsNothing is true of chown(-1, -1), which clears set-id bits, and before a write to a file that has them.
func setsNothing(in *fuse.SetAttrIn) bool {
	return in.Valid&^(fuse.FATTR_KILL_SUIDGID|fuse.FATTR_CTIME|fuse.FATTR_FH) == 0
}

// afterResize books a truncation.
func (m *Mount) afterResize(c caller, n *node, size int64, err error) {
	if err != nil {
		m.saveWrote(c, n, err)
		return
	}
	m.locked(func() {
		m.shortened(n, size)
		m.balanceScratch()
	})
}
