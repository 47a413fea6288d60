package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/internal/origin"
)

func (ns *names) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return ns.serveChange(in, func(r request) error { return ns.remove(r.caller, dentry{Parent: r.node, Name: name}, 0) })
}

func (ns *names) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return ns.serveChange(in, func(r request) error {
		at := dentry{Parent: r.node, Name: name}
		err := ns.remove(r.caller, at, unix.AT_REMOVEDIR)
		// On NFS a removed file stays, under another name, until we and the keeper have closed it.
		// The keeper does not say when it has, so only trying again tells.
		for pause := time.Millisecond; pause < 200*time.Millisecond; pause *= 2 {
			if !errors.Is(err, syscall.ENOTEMPTY) || !ns.justEmptied(at) {
				break
			}
			ns.closes.await(time.Second)
			time.Sleep(pause)
			err = ns.remove(r.caller, at, unix.AT_REMOVEDIR)
		}
		return err
	})
}

// justEmptied reports whether all that a directory is known to have held was removed a moment ago.
func (ns *names) justEmptied(at dentry) (yes bool) {
	ns.lock.Do(func() {
		if dir := at.Child(); dir != nil && dir.IsDir() && !dir.HasChildren() {
			yes = dir.NamesChangedAt() > 0 && ns.nodes.Now()-dir.NamesChangedAt() < time.Second
		}
	})
	return yes
}

func (ns *names) remove(c caller, at dentry, flags int) error {
	var n *node
	unlock, err := ns.lockNames(c, func() []*node {
		n = at.Child()
		return []*node{n}
	})
	if err != nil {
		return err
	}
	defer unlock()
	temp, saving := ns.saver.tempFileOf(n)
	err = ns.paths.withDentry(c, at, func(path origin.Path) error {
		return ns.takeName(c, n, path, func() error { return ns.origin.Remove(c.Caller, path, flags) })
	})
	onlyASave := saving && errors.Is(err, syscall.ENOENT)
	if err != nil && !onlyASave {
		ns.doubt(at, err)
		return err
	}
	if saving {
		ns.temps.remove(c.As, temp)
	}
	if flags&unix.AT_REMOVEDIR == 0 {
		ns.backups.nameGone(c, at)
	}
	ns.lock.Do(func() {
		ns.removedLocked(n, at)
		ns.neighbours.nameChangedLocked(at)
	})
	return nil
}

// takeName runs work, which removes or replaces what is at a path. n is its node, or nil.
func (ns *names) takeName(c caller, n *node, path origin.Path, work func() error) error {
	// Those who have the file open, in any mount, must be able to go on reading it.
	ns.files.pinSource(c, n)
	ns.neighbours.tell(Notice{Kind: AboutToRemove, Path: ns.paths.absolute(path.String())})
	return work()
}

// doubt has a name looked up again, whatever the TTL, if the origin's error says that we were wrong.
func (ns *names) doubt(at dentry, err error) {
	if !origin.Missing(err) {
		return
	}
	ns.lock.Do(func() {
		if n := at.Child(); n != nil {
			ns.nodes.Expire(n)
		}
		ns.dropNameLocked(at, invalidate.NoWait)
	})
}

// removedLocked books that a node, if there is one, has lost a name through a mount of this cache.
func (ns *names) removedLocked(n *node, at dentry) {
	if n == nil {
		return
	}
	ns.saver.endLocked(n)
	// A save that another mount has published may have left its name to a second node of the same file.
	for twin := range ns.files.saves.pending() {
		if twin.Dentry() == at && twin.Attr().SameFile(n.Attr()) {
			ns.saver.endLocked(twin)
			ns.nodes.Set(twin, inode.Removed)
		}
	}
	ns.nodes.Remove(n, at)
	if n.Is(inode.Named) {
		ns.neighbours.tellOfFileLocked(n)
	}
	ns.files.space.freeLocked(n)
}
