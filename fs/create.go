package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/atomicsave"
	"stagefs/internal/origin"
)

// createOnOrigin makes and opens a file. It returns a save if the file is a temporary one.
type createOnOrigin func(r request, mode origin.Mode) (origin.Opened, *atomicsave.Save, error)

func (w *writerOpens) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return w.create(in, name, out, func(r request, mode origin.Mode) (origin.Opened, *atomicsave.Save, error) {
		at := dentry{Parent: r.node, Name: name}
		if w.saver.starts(name, in.Flags) {
			temp, save, err := w.saver.beginCreating(r, at, in.Flags, mode)
			if save != nil || err != nil {
				return temp, save, err
			}
		} else {
			w.saver.publishForeign(r.caller, at)
		}
		if in.Flags&unix.O_EXCL != 0 {
			defer w.inFlight.trackCreation(&r)()
		}
		opened, err := w.paths.open(r.caller, at, int(in.Flags)|unix.O_CREAT, mode)
		if errors.Is(err, syscall.EEXIST) || errors.Is(err, syscall.EISDIR) {
			w.doubtMissing(at)
		}
		return opened, nil, err
	})
}

func (w *writerOpens) Tmpfile(_ <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return w.create(in, "", out, func(r request, mode origin.Mode) (opened origin.Opened, _ *atomicsave.Save, err error) {
		err = w.paths.withNode(r.caller, r.node, func(path origin.Path) (err error) {
			opened, err = w.origin.Open(r.Caller, origin.Target{Path: path}, int(in.Flags)|unix.O_TMPFILE, mode)
			return err
		})
		return opened, nil, err
	})
}

// create makes a file with that name, or with none, and opens it.
func (w *writerOpens) create(in *fuse.CreateIn, name string, out *fuse.CreateOut, create createOnOrigin) fuse.Status {
	return w.serveChange(&in.InHeader, func(r request) error {
		if h := w.files.reopen(r, &out.OpenOut); h != nil {
			w.lock.Do(func() { w.attributes.fillEntryLocked(h.node, &out.EntryOut) })
			return nil
		}
		return w.files.space.forName(func() error {
			opened, save, err := create(r, origin.Mode{Bits: in.Mode & 0o7777, Umask: in.Umask})
			if err != nil {
				return err
			}
			if !opened.Attr.IsRegular() {
				opened.File.Close()
				return syscall.ESTALE
			}
			h := &handle{id: r.id, flags: in.Flags | unix.O_CREAT, as: r.As}
			w.giveToKeeper(r.caller, h, opened)
			w.lock.Do(func() {
				h.node = w.nodeOfNewFileLocked(dentry{Parent: r.node, Name: name}, opened.Attr)
				w.attributes.fillEntryLocked(h.node, &out.EntryOut)
				w.files.addHandleLocked(h)
				w.startWritingLocked(h, opened, h.node.AsOf(), save, &out.OpenOut)
			})
			return nil
		})
	})
}

func (w *writerOpens) nodeOfNewFileLocked(at dentry, attr origin.Attr) *node {
	if at.Name == "" {
		return w.nodes.NewUnnamed(attr)
	}
	return w.neighbours.nameMadeLocked(at, attr)
}
