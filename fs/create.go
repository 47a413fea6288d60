package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/save"
	"stagefs/internal/origin"
)

// createOnOrigin makes and opens a file. It returns a save if the file is a temporary one.
type createOnOrigin func(r request.Request, mode origin.Mode) (origin.Opened, *save.Save, error)

func (h *handler) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return h.create(in, name, out, func(r request.Request, mode origin.Mode) (origin.Opened, *save.Save, error) {
		at := inode.Dentry{Parent: r.Node, Name: name}
		if h.saves.Starts(name, in.Flags) {
			temp, begun, err := h.saves.BeginCreating(r, at, in.Flags, mode)
			if begun != nil || err != nil {
				return temp, begun, err
			}
		} else {
			h.saves.PublishForeign(r.Caller, at)
		}
		if in.Flags&unix.O_EXCL != 0 {
			defer h.changes.TrackCreation(&r)()
		}
		opened, err := h.paths.Open(r.Caller, at, int(in.Flags)|unix.O_CREAT, mode)
		if errors.Is(err, syscall.EEXIST) || errors.Is(err, syscall.EISDIR) {
			h.invalidate.Missing(at)
		}
		return opened, nil, err
	})
}

func (h *handler) Tmpfile(_ <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return h.create(in, "", out, func(r request.Request, mode origin.Mode) (origin.Opened, *save.Save, error) {
		opened, err := h.paths.OpenNode(r.Caller, r.Node, int(in.Flags)|unix.O_TMPFILE, mode)
		return opened, nil, err
	})
}

// create makes a file with that name, or with none, and opens it.
func (h *handler) create(in *fuse.CreateIn, name string, out *fuse.CreateOut, create createOnOrigin) fuse.Status {
	return h.serveChange(&in.InHeader, func(r request.Request) error {
		if open, reply := h.files.Reopen(r); open != nil {
			out.OpenOut = openOut(reply)
			h.lock.Do(func() { h.fillEntryLocked(open.Node(), &out.EntryOut) })
			return nil
		}
		return h.space.ForName(func() error {
			opened, begun, err := create(r, origin.Mode{Bits: in.Mode & 0o7777, Umask: in.Umask})
			if err != nil {
				return err
			}
			if !opened.Attr.IsRegular() {
				opened.File.Close()
				return syscall.ESTALE
			}
			open := openfile.NewHandle(r, in.Flags|unix.O_CREAT)
			h.files.GiveToKeeper(r.Caller, open, opened)
			h.lock.Do(func() {
				n := h.nodeOfNewFileLocked(inode.Dentry{Parent: r.Node, Name: name}, opened.Attr)
				h.fillEntryLocked(n, &out.EntryOut)
				h.files.AddLocked(open, n)
				out.OpenOut = openOut(h.startWritingLocked(open, opened, n.AsOf(), begun))
			})
			return nil
		})
	})
}

func (h *handler) nodeOfNewFileLocked(at inode.Dentry, attr origin.Attr) *inode.Node {
	if at.Name == "" {
		return h.nodes.NewUnnamed(attr)
	}
	return h.nameMadeLocked(at, attr)
}
