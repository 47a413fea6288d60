package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/internal/origin"
)

// names answers the requests that make, remove and rename names.
type names struct {
	*core
	files      *openFiles
	attributes *attributes
	saver      *saver
	temps      *tempFiles
	backups    *backups
	neighbours *neighbours
	closes     *pendingCloses
	inFlight   *inFlight
}

// makeName serves a request that makes a name.
func (ns *names) makeName(in *fuse.InHeader, name string, out *fuse.EntryOut,
	create func(c origin.Caller, path origin.Path) (origin.Attr, error),
) fuse.Status {
	return ns.serveChange(in, func(r request) error {
		defer ns.inFlight.trackCreation(&r)()
		at := dentry{Parent: r.node, Name: name}
		return ns.files.space.forName(func() error {
			return ns.paths.withDentry(r.caller, at, func(path origin.Path) error {
				attr, err := create(r.Caller, path)
				if err == nil {
					ns.lock.Do(func() { ns.attributes.fillEntryLocked(ns.neighbours.nameMadeLocked(at, attr), out) })
				} else if errors.Is(err, syscall.EEXIST) {
					ns.doubtMissing(at)
				}
				return err
			})
		})
	})
}

func (ns *names) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return ns.makeName(&in.InHeader, name, out, func(c origin.Caller, path origin.Path) (origin.Attr, error) {
		return ns.origin.Mkdir(c, path, origin.Mode{Bits: in.Mode, Umask: in.Umask})
	})
}

func (ns *names) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return ns.makeName(&in.InHeader, name, out, func(c origin.Caller, path origin.Path) (origin.Attr, error) {
		return ns.origin.Mknod(c, path, origin.Mode{Bits: in.Mode, Umask: in.Umask}, in.Rdev)
	})
}

func (ns *names) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return ns.makeName(in, name, out, func(c origin.Caller, path origin.Path) (origin.Attr, error) {
		return ns.origin.Symlink(c, path, target)
	})
}

func (ns *names) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return ns.serveChange(&in.InHeader, func(r request) error {
		n, at := ns.find(in.Oldnodeid), dentry{Parent: r.node, Name: name}
		if n == nil {
			return syscall.ESTALE
		}
		err := ns.withNameLock(r.caller, n, func() error {
			// A second name would show a pending save to everyone.
			if err := ns.saver.publishNow(r.caller, n); err != nil {
				return err
			}
			return ns.saver.checkSource(r.caller, n, at)
		})
		if err != nil {
			return err
		}
		defer ns.inFlight.trackCreation(&r)()
		var attr origin.Attr
		err = ns.paths.withTarget(r.caller, n, func(t origin.Target) error {
			return ns.paths.withDentry(r.caller, at, func(path origin.Path) (err error) {
				attr, err = ns.origin.Link(r.Caller, t, path)
				return err
			})
		})
		if errors.Is(err, syscall.EEXIST) {
			ns.doubtMissing(at)
		}
		if err != nil {
			return err
		}
		ns.lock.Do(func() {
			if n.Attr().SameFile(attr) {
				ns.nodes.Altered(n, attr)
				ns.neighbours.fileChangedLocked(n)
				ns.nodes.Attach(n, at)
			}
			ns.attributes.fillEntryLocked(ns.neighbours.nameMadeLocked(at, attr), out)
		})
		return nil
	})
}
