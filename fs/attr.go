package fs

import (
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// blockSize is what programs are told to read and write at a time. Each write is a round trip.
const blockSize = 128 << 10

// directoryTTL is the least time for which the kernel may trust the name of a directory.
const directoryTTL = time.Second

// attributes answers the requests that ask about a node.
type attributes struct {
	*core
	files    *openFiles
	versions *versions

	lastStatfs atomic.Pointer[fuse.StatfsOut] // for an outage
}

// shownAttrLocked is what stat gives. An edit shows at once, since that is how a program learns to read again.
func shownAttrLocked(n *node) origin.Attr {
	if n.Open != nil && n.Open.edit != nil {
		return n.Open.edit.attr
	}
	return n.Attr()
}

// fillAttrLocked returns how long the kernel may trust the attributes.
func (a *attributes) fillAttrLocked(n *node, out *fuse.Attr) time.Duration {
	attr := shownAttrLocked(n)
	*out = fuse.Attr{
		Ino: a.inodeNumberLocked(n), Size: uint64(attr.Size), Blocks: uint64(attr.Blocks), Blksize: blockSize,
		Mode: uint32(attr.Mode), Nlink: attr.Nlink, Owner: fuse.Owner{Uid: attr.UID, Gid: attr.GID},
	}
	if !attr.IsDir() {
		out.Rdev = attr.Rdev
	}
	out.Atime, out.Atimensec = splitTime(attr.Atime)
	out.Mtime, out.Mtimensec = splitTime(attr.Mtime)
	out.Ctime, out.Ctimensec = splitTime(attr.Ctime)
	a.showRightsLocked(n, attr, out)
	if !a.nodes.Fresh(n) || editOfLocked(n) != nil {
		return 0
	}
	return a.nodes.Remaining(n.AsOf())
}

func splitTime(nanoseconds int64) (uint64, uint32) {
	t := time.Unix(0, nanoseconds)
	return uint64(t.Unix()), uint32(t.Nanosecond())
}

// fillEntryLocked gives the kernel a reference to a node.
func (a *attributes) fillEntryLocked(n *node, out *fuse.EntryOut) {
	a.nodes.Reference(n)
	a.versions.showSizeLocked(n, shownAttrLocked(n).Size)
	out.NodeId = n.ID()
	timeout := a.fillAttrLocked(n, &out.Attr)
	out.SetAttrTimeout(timeout)
	if n.IsDir() {
		timeout = max(timeout, directoryTTL)
	}
	out.SetEntryTimeout(timeout)
}

func (a *attributes) Forget(id, count uint64) { a.lock.Do(func() { a.nodes.Forget(id, count) }) }

func (a *attributes) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return a.serve(&in.InHeader, func(r request) error {
		if in.Flags()&fuse.FUSE_GETATTR_FH != 0 && a.policy.Shared() && !r.node.IsDir() {
			return a.beforeRead(r, in, out)
		}
		if err := a.versions.refresh(r.caller, r.node); err != nil {
			return err
		}
		a.lock.Do(func() {
			a.versions.showSizeLocked(r.node, shownAttrLocked(r.node).Size)
			out.SetTimeout(a.fillAttrLocked(r.node, &out.Attr))
		})
		return nil
	})
}

func (a *attributes) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return a.serve(&in.InHeader, func(r request) error {
		var attr origin.Attr
		var granted, hasAttr bool
		a.lock.Do(func() {
			attr, hasAttr = r.node.Attr(), r.node.HasAttr()
			known := in.Mask == unix.F_OK || in.Mask == unix.R_OK && r.node.ReadableBy(r.uid)
			granted = known && a.nodes.Fresh(r.node)
		})
		if granted {
			return nil
		}
		if in.Mask&unix.W_OK != 0 && a.config.ReadOnly {
			return syscall.EROFS
		}
		c := r.allowStale(hasAttr && a.ridesOutOutages())
		err := a.paths.withTarget(c, r.node, func(t origin.Target) error { return a.origin.Access(c.Caller, t, in.Mask) })
		if err == nil && in.Mask == unix.X_OK && r.node.IsDir() { // This is all that chdir asks.
			a.paths.enter(r.caller, r.node)
		}
		if !a.isStale(err) {
			return err
		}
		if !r.As.Permits(attr, in.Mask) {
			return syscall.EACCES
		}
		return nil
	})
}

func (a *attributes) StatFs(_ <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	return a.serve(in, func(r request) error {
		last := a.lastStatfs.Load()
		disk, err := a.origin.StatFS(r.allowStale(last != nil).Caller, origin.Target{Path: origin.At(".")})
		if errors.Is(err, origin.ErrUnavailable) {
			*out = *last
			return nil
		}
		if err != nil {
			return err
		}
		*out = fuse.StatfsOut{
			Blocks: disk.Blocks, Bfree: disk.Bfree, Bavail: disk.Bavail, Files: disk.Files, Ffree: disk.Ffree,
			Bsize: uint32(disk.Bsize), Frsize: uint32(disk.Frsize), NameLen: uint32(disk.Namelen),
		}
		a.files.space.describe(out)
		a.lastStatfs.Store(new(*out))
		return nil
	})
}

// Ioctl is asked by every isatty.
func (*attributes) Ioctl(<-chan struct{}, *fuse.IoctlIn, []byte, *fuse.IoctlOut, []byte) fuse.Status {
	return fuse.Status(syscall.ENOTTY)
}
