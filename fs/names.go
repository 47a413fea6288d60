package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// makeName serves a request that makes a name.
func (h *handler) makeName(in *fuse.InHeader, name string, out *fuse.EntryOut,
	create func(c origin.Caller, path origin.Path) (origin.Attr, error),
) fuse.Status {
	return h.serveChange(in, func(r request.Request) error {
		defer h.changes.TrackCreation(&r)()
		at := inode.Dentry{Parent: r.Node, Name: name}
		return h.space.ForName(func() error {
			return h.paths.WithDentry(r.Caller, at, func(path origin.Path) error {
				attr, err := create(r.Origin(), path)
				if err == nil {
					h.lock.Do(func() { h.fillEntryLocked(h.nameMadeLocked(at, attr), out) })
				} else if errors.Is(err, syscall.EEXIST) {
					h.invalidate.Missing(at)
				}
				return err
			})
		})
	})
}

func (h *handler) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return h.makeName(&in.InHeader, name, out, func(c origin.Caller, path origin.Path) (origin.Attr, error) {
		return h.origin.Mkdir(c, path, origin.Mode{Bits: in.Mode, Umask: in.Umask})
	})
}

func (h *handler) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return h.makeName(&in.InHeader, name, out, func(c origin.Caller, path origin.Path) (origin.Attr, error) {
		return h.origin.Mknod(c, path, origin.Mode{Bits: in.Mode, Umask: in.Umask}, in.Rdev)
	})
}

func (h *handler) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return h.makeName(in, name, out, func(c origin.Caller, path origin.Path) (origin.Attr, error) {
		return h.origin.Symlink(c, path, target)
	})
}

func (h *handler) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return h.serveChange(&in.InHeader, func(r request.Request) error {
		n, at := h.find(in.Oldnodeid), inode.Dentry{Parent: r.Node, Name: name}
		if n == nil {
			return syscall.ESTALE
		}
		err := h.paths.WithNameLock(r.Caller, n, func() error {
			// A second name would show a pending save to everyone.
			if err := h.saves.PublishNow(r.Caller, n); err != nil {
				return err
			}
			return h.saves.CheckSource(r.Caller, n, at)
		})
		if err != nil {
			return err
		}
		defer h.changes.TrackCreation(&r)()
		var attr origin.Attr
		err = h.files.WithTarget(r.Caller, n, func(t origin.Target) error {
			return h.paths.WithDentry(r.Caller, at, func(path origin.Path) (err error) {
				attr, err = h.origin.Link(r.Origin(), t, path)
				return err
			})
		})
		if errors.Is(err, syscall.EEXIST) {
			h.invalidate.Missing(at)
		}
		if err != nil {
			return err
		}
		h.lock.Do(func() {
			if n.Attr().SameFile(attr) {
				h.nodes.Altered(n, attr)
				h.neighbours.FileChangedLocked(n)
				h.nodes.Attach(n, at)
			}
			h.fillEntryLocked(h.nameMadeLocked(at, attr), out)
		})
		return nil
	})
}

// nameMadeLocked returns the node for a name that this mount has just made.
func (h *handler) nameMadeLocked(at inode.Dentry, attr origin.Attr) *inode.Node {
	if old := at.Child(); old != nil && !old.Attr().SameFile(attr) {
		h.nodes.Unlink(at)
	}
	h.saves.NameChangedLocked(at)
	return h.nodes.Place(at, attr, h.nodes.Now())
}
