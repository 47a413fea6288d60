package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// blockSize is what programs are told to read and write at a time. Each write is a round trip.
const blockSize = 128 << 10

// fillAttr returns how long the kernel may trust the attributes.
func (m *Mount) fillAttr(n *node, out *fuse.Attr) time.Duration {
	a := n.attr
	*out = fuse.Attr{
		Ino: m.inode(a.Dev, a.Ino), Size: uint64(a.Size), Blocks: uint64(a.Blocks), Blksize: blockSize,
		Mode: a.Mode, Nlink: a.Nlink, Owner: fuse.Owner{Uid: a.UID, Gid: a.GID}, Rdev: a.Rdev,
	}
	out.Atime, out.Atimensec = splitTime(a.Atime)
	out.Mtime, out.Mtimensec = splitTime(a.Mtime)
	out.Ctime, out.Ctimensec = splitTime(a.Ctime)
	if m.config.OwnIDs {
		out.Owner = fuse.Owner{Uid: ownUID, Gid: ownGID}
	}
	if !m.fresh(n) {
		return 0
	}
	return m.remaining(n.asOf)
}

func splitTime(nanoseconds int64) (uint64, uint32) {
	t := time.Unix(0, nanoseconds)
	return uint64(t.Unix()), uint32(t.Nanosecond())
}

// inode is the origin's own number, except on a file system mounted inside it, whose numbers
// would collide with the rest.
func (m *Mount) inode(dev uint32, ino uint64) uint64 {
	if m.origin.IsRootDevice(dev) {
		return ino
	}
	return ino ^ uint64(dev)*0x9e3779b97f4a7c15>>41<<40
}

func (h handler) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return h.serve(&in.InHeader, func(r request) error {
		if err := h.refresh(r.caller, r.node); err != nil {
			return err
		}
		h.locked(func() {
			h.showGrowth(r.node)
			out.SetTimeout(h.fillAttr(r.node, &out.Attr))
		})
		return nil
	})
}

// refresh brings a node's attributes up to date, as far as it still stands for the same file.
func (m *Mount) refresh(c caller, n *node) error {
	var done, usable, open bool
	m.locked(func() {
		open = n.file != nil
		done = m.fresh(n) || n.is(unlinked) && n.file.opened() == nil
		usable = n.attr != unknownRoot && (n.dir != nil || !n.is(changed))
	})
	if done {
		return nil
	}
	c = c.impatient(usable)
	var attr origin.Attr
	start := m.now()
	err := m.onTarget(c, n, func(t origin.Target) (err error) {
		attr, err = m.origin.Stat(c.Caller, t)
		return err
	})
	current := false
	if err == nil {
		current, err = m.follow(c, n, attr, start)
	}
	switch {
	case current || errors.Is(err, origin.ErrUnavailable):
		return nil
	case err != nil && !missing(err) && !errors.Is(err, syscall.ESTALE):
		return err
	}
	m.locked(func() { m.outdate(n) })
	if open || m.frozen { // Its handles go on with the version that they have.
		return nil
	}
	return origin.ErrChanged
}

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
			n.reader = 0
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

func (h handler) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return h.serve(&in.InHeader, func(r request) error {
		var attr origin.Attr
		var known bool
		h.locked(func() {
			attr = r.node.attr
			known = h.fresh(r.node) && (in.Mask == unix.F_OK || in.Mask == unix.R_OK && r.node.reader == r.uid+1)
		})
		if known {
			return nil
		}
		if in.Mask&unix.W_OK != 0 && h.config.ReadOnly {
			return syscall.EROFS
		}
		c := r.impatient(attr != unknownRoot)
		err := h.onTarget(c, r.node, func(t origin.Target) error { return h.origin.Access(c.Caller, t, in.Mask) })
		if !errors.Is(err, origin.ErrUnavailable) {
			return err
		}
		if !r.As.Permits(attr, in.Mask) {
			return syscall.EACCES
		}
		return nil
	})
}

func (h handler) StatFs(_ <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	return h.serve(in, func(r request) error {
		var last *fuse.StatfsOut
		h.locked(func() { last = h.statfs })
		fs, err := h.origin.StatFS(r.impatient(last != nil).Caller, origin.Target{Path: "."})
		if errors.Is(err, origin.ErrUnavailable) {
			*out = *last
			return nil
		} else if err != nil {
			return err
		}
		*out = fuse.StatfsOut{
			Blocks: fs.Blocks, Bfree: fs.Bfree, Bavail: fs.Bavail, Files: fs.Files, Ffree: fs.Ffree,
			Bsize: uint32(fs.Bsize), Frsize: uint32(fs.Frsize), NameLen: uint32(fs.Namelen),
		}
		h.showScratch(out)
		h.locked(func() { h.statfs = new(*out) })
		return nil
	})
}

// Ioctl is asked by every isatty.
func (handler) Ioctl(<-chan struct{}, *fuse.IoctlIn, []byte, *fuse.IoctlOut, []byte) fuse.Status {
	return fuse.Status(syscall.ENOTTY)
}
