package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/paths"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// blockSize is what programs are told to read and write at a time. Each write is a round trip.
const blockSize = 128 << 10

// fillAttrLocked returns how long the kernel may trust the attributes.
func (h *handler) fillAttrLocked(n *inode.Node, out *fuse.Attr) time.Duration {
	attr, timeout := h.files.AttrLocked(n)
	*out = h.kernelAttrLocked(n, attr)
	return timeout
}

func (h *handler) kernelAttrLocked(n *inode.Node, attr origin.Attr) fuse.Attr {
	attr = h.rights.Show(n, attr)
	out := fuse.Attr{
		Ino: h.paths.InodeNumberLocked(n), Size: uint64(attr.Size), Blocks: uint64(attr.Blocks), Blksize: blockSize,
		Mode: uint32(attr.Mode), Nlink: attr.Nlink, Owner: fuse.Owner{Uid: attr.UID, Gid: attr.GID},
	}
	if !attr.IsDir() {
		out.Rdev = attr.Rdev
	}
	out.Atime, out.Atimensec = splitTime(attr.Atime)
	out.Mtime, out.Mtimensec = splitTime(attr.Mtime)
	out.Ctime, out.Ctimensec = splitTime(attr.Ctime)
	return out
}

func splitTime(nanoseconds int64) (uint64, uint32) {
	t := time.Unix(0, nanoseconds)
	return uint64(t.Unix()), uint32(t.Nanosecond())
}

// fillEntryLocked gives the kernel a reference to a node.
func (h *handler) fillEntryLocked(n *inode.Node, out *fuse.EntryOut) {
	h.nodes.Reference(n)
	h.files.ShowSizeLocked(n)
	out.NodeId = n.ID()
	timeout := h.fillAttrLocked(n, &out.Attr)
	out.SetAttrTimeout(timeout)
	if n.IsDir() {
		timeout = max(timeout, paths.DirectoryTTL)
	}
	out.SetEntryTimeout(timeout)
}

func (h *handler) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return h.serve(&in.InHeader, func(r request.Request) error {
		if in.Flags()&fuse.FUSE_GETATTR_FH != 0 && h.policy.Shared() && !r.Node.IsDir() {
			return h.beforeRead(r, in, out)
		}
		if err := h.metadata.Refresh(r.Caller, r.Node); err != nil {
			return err
		}
		h.lock.Do(func() {
			h.files.ShowSizeLocked(r.Node)
			out.SetTimeout(h.fillAttrLocked(r.Node, &out.Attr))
		})
		return nil
	})
}

// beforeRead answers the GETATTR that comes before a read or a seek to the end.
func (h *handler) beforeRead(r request.Request, in *fuse.GetAttrIn, out *fuse.AttrOut) error {
	var cached bool
	h.lock.Do(func() {
		if open := h.files.HandleLocked(in.Fh()); open != nil {
			r.As = open.As()
			cached = open.HasContentLocked()
		}
	})
	// A copy needs no origin, so an error is left to the read that does.
	if err := h.metadata.Refresh(r.Caller, r.Node); err != nil && (!cached || errors.Is(err, syscall.EINTR)) {
		return err
	}
	h.lock.Do(func() {
		attr, timeout := h.files.AttrBeforeReadLocked(r.Node, in.Pid)
		out.Attr = h.kernelAttrLocked(r.Node, attr)
		out.SetTimeout(timeout)
	})
	return nil
}

func (h *handler) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return h.serve(&in.InHeader, func(r request.Request) error {
		if in.Mask&unix.W_OK != 0 && h.config.ReadOnly {
			return syscall.EROFS
		}
		return h.metadata.Access(r.Caller, r.Node, in.Mask)
	})
}

func (h *handler) StatFs(_ <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	return h.serve(in, func(r request.Request) error {
		last := h.lastStatfs.Load()
		disk, err := h.origin.StatFS(r.WithStale(last != nil).Origin(), origin.Target{Path: origin.At(".")})
		if errors.Is(err, origin.ErrUnavailable) {
			*out = *last
			return nil
		}
		if err != nil {
			return err
		}
		h.space.Describe(&disk)
		*out = fuse.StatfsOut{
			Blocks: disk.Blocks, Bfree: disk.Bfree, Bavail: disk.Bavail, Files: disk.Files, Ffree: disk.Ffree,
			Bsize: uint32(disk.Bsize), Frsize: uint32(disk.Frsize), NameLen: uint32(disk.Namelen),
		}
		h.lastStatfs.Store(new(*out))
		return nil
	})
}

// Ioctl is asked by every isatty.
func (*handler) Ioctl(<-chan struct{}, *fuse.IoctlIn, []byte, *fuse.IoctlOut, []byte) fuse.Status {
	return fuse.Status(syscall.ENOTTY)
}
