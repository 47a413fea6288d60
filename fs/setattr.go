package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

func (w *writes) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return w.serveChange(&in.InHeader, func(r request) (err error) {
		n, change := r.node, changeOf(in)
		var writer *origin.File
		w.lock.Do(func() {
			if fh, ok := in.GetFh(); ok && w.files.handles.byID[fh] != nil {
				writer = w.files.handles.byID[fh].origin
			}
			w.interpretLocked(n, &change)
		})
		// Open handles must stay usable if the new mode forbids opening the file again, so their
		// descriptors on the origin are kept from now on.
		switch {
		case change.Mode != nil && *change.Mode&0o400 == 0:
			w.files.pinSource(r.caller, n)
		case change.Mode != nil && *change.Mode&0o200 == 0:
			w.files.holdWriters(r.caller, n)
		}
		endResize := func() {}
		if change.Size != nil {
			if endResize, err = w.saver.beginResize(r.caller, n); err != nil {
				return err
			}
		}
		err = w.alter(r.caller, n, func(t origin.Target) (origin.Attr, error) { return w.apply(r.caller, t, writer, change) })
		endResize()
		if errors.Is(err, syscall.EPERM) && setsNothing(in) { // The write that follows will clear the bits.
			err = nil
		}
		if change.Size != nil && err != nil && !origin.Missing(err) {
			w.saver.fail(r.caller, n, err)
		}
		w.lock.Do(func() {
			if change.Size != nil && err == nil {
				w.files.truncatedLocked(n, *change.Size)
			}
			out.SetTimeout(w.attributes.fillAttrLocked(n, &out.Attr))
		})
		return err
	})
}

// apply makes a change through the caller's own descriptor, if it has one for writing.
func (w *writes) apply(c caller, t origin.Target, writer *origin.File, change origin.Change) (origin.Attr, error) {
	if writer != nil {
		return w.origin.SetAttr(c.Caller, origin.Target{File: writer}, change)
	}
	// truncate(2) answers to the file's mode, not to whoever has it open for writing.
	if change.Size != nil && t.File != nil {
		if err := w.origin.Access(c.Caller, t, unix.W_OK); err != nil {
			return origin.Attr{}, err
		}
	}
	return w.origin.SetAttr(c.Caller, t, change)
}

// alter runs a change of a node's attributes, which returns the new ones.
func (w *writes) alter(c caller, n *node, change func(origin.Target) (origin.Attr, error)) error {
	var attr origin.Attr
	err := w.paths.withTarget(c, n, func(t origin.Target) (err error) {
		attr, err = change(t)
		return err
	})
	if err != nil {
		return err
	}
	w.lock.Do(func() {
		if n.IsDir() && attr.IsDir() || n.Attr().SameFile(attr) {
			w.nodes.Altered(n, attr)
			w.neighbours.fileChangedLocked(n)
		} else {
			w.invalidateLocked(n)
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
