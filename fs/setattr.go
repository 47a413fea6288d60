package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

func (h *handler) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return h.serveChange(&in.InHeader, func(r request.Request) (err error) {
		n, change := r.Node, changeOf(in)
		var writer *origin.File
		h.lock.Do(func() {
			if id, ok := in.GetFh(); ok && h.files.HandleLocked(id) != nil {
				writer = h.files.HandleLocked(id).Origin()
			}
			h.rights.Interpret(n, &change, openfile.WasMadeLocked(n) || openfile.IsUnsyncedLocked(n))
		})
		// Open handles must stay usable if the new mode forbids opening the file again, so their
		// descriptors on the origin are kept from now on.
		switch {
		case change.Mode != nil && *change.Mode&0o400 == 0:
			h.files.PinSource(r.Caller, n)
		case change.Mode != nil && *change.Mode&0o200 == 0:
			h.files.PinWriters(r.Caller, n)
		}
		alter := func() error {
			return h.alter(r.Caller, n, func(t origin.Target) (origin.Attr, error) { return h.apply(r.Caller, t, writer, change) })
		}
		if change.Size != nil {
			err = h.resize(r.Caller, n, *change.Size, alter)
		} else {
			err = alter()
		}
		if errors.Is(err, syscall.EPERM) && setsNothing(in) { // The write that follows will clear the bits.
			err = nil
		}
		h.lock.Do(func() { out.SetTimeout(h.fillAttrLocked(n, &out.Attr)) })
		return err
	})
}

// resize runs truncate, which gives a file that size. A save takes that as a write.
func (h *handler) resize(c request.Caller, n *inode.Node, size int64, truncate func() error) error {
	endLocked, err := h.files.BeginResize(c, n)
	if err != nil {
		return h.saves.Told(n, err)
	}
	err = truncate()
	h.lock.Do(func() {
		endLocked()
		if err == nil {
			h.truncatedLocked(n, size)
		}
	})
	if err != nil && !origin.Missing(err) {
		h.saves.Fail(c, n, err)
	}
	return err
}

// apply makes a change through the caller's own descriptor, if it has one for writing.
func (h *handler) apply(c request.Caller, t origin.Target, writer *origin.File, change origin.Change) (origin.Attr, error) {
	if writer != nil {
		return h.origin.SetAttr(c.Origin(), origin.Target{File: writer}, change)
	}
	// truncate(2) answers to the file's mode, not to whoever has it open for writing.
	if change.Size != nil && t.File != nil {
		if err := h.origin.Access(c.Origin(), t, unix.W_OK); err != nil {
			return origin.Attr{}, err
		}
	}
	return h.origin.SetAttr(c.Origin(), t, change)
}

// alter runs a change of a node's attributes, which returns the new ones.
func (h *handler) alter(c request.Caller, n *inode.Node, change func(origin.Target) (origin.Attr, error)) error {
	var attr origin.Attr
	err := h.files.WithTarget(c, n, func(t origin.Target) (err error) {
		attr, err = change(t)
		return err
	})
	if err != nil {
		return err
	}
	h.lock.Do(func() {
		if n.IsDir() && attr.IsDir() || n.Attr().SameFile(attr) {
			h.nodes.Altered(n, attr)
			h.neighbours.FileChangedLocked(n)
		} else {
			h.invalidate.NodeLocked(n)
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

// setsNothing reports whether a SETATTR only asks for the set-id bits to be cleared. The kernel sends
// one for chown(-1, -1), and before a write to a file that has those bits.
func setsNothing(in *fuse.SetAttrIn) bool {
	return in.Valid&^(fuse.FATTR_KILL_SUIDGID|fuse.FATTR_CTIME|fuse.FATTR_FH) == 0
}
