package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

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
