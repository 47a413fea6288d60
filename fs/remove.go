package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/service/control"
)

func (h *handler) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return h.serveChange(in, func(r request.Request) error { return h.remove(r, inode.Dentry{Parent: r.Node, Name: name}, 0) })
}

func (h *handler) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return h.serveChange(in, func(r request.Request) error {
		at := inode.Dentry{Parent: r.Node, Name: name}
		err := h.remove(r, at, unix.AT_REMOVEDIR)
		// On NFS a removed file stays, under another name, until we and the keeper have closed it.
		// The keeper does not say when it has, so only trying again tells.
		const retries = 8
		pauses := backoff.ExponentialBackOff{InitialInterval: briefly / 1000, Multiplier: 2, MaxInterval: briefly}
		for range retries {
			if !errors.Is(err, syscall.ENOTEMPTY) || !h.justEmptied(at) {
				break
			}
			h.saves.AwaitCloses(briefly)
			time.Sleep(pauses.NextBackOff())
			err = h.remove(r, at, unix.AT_REMOVEDIR)
		}
		return err
	})
}

// justEmptied reports whether all that a directory is known to have held was removed a moment ago.
func (h *handler) justEmptied(at inode.Dentry) (yes bool) {
	h.lock.Do(func() {
		if dir := at.Child(); dir != nil && dir.IsDir() && !dir.HasChildren() {
			yes = dir.NamesChangedAt() > 0 && h.nodes.Now()-dir.NamesChangedAt() < briefly
		}
	})
	return yes
}

func (h *handler) remove(r request.Request, at inode.Dentry, flags int) error {
	c := r.Caller
	var n *inode.Node
	unlock, err := h.paths.LockNames(c, func() []*inode.Node {
		n = at.Child()
		return []*inode.Node{n}
	})
	if err != nil {
		return err
	}
	defer unlock()
	err = h.saves.RemoveName(c, n, func() error {
		return h.paths.WithDentry(c, at, func(path origin.Path) error {
			return h.takeName(c, n, path, func() error { return h.origin.Remove(c.WithMemo(h.device.Memo(r.ID)), path, flags) })
		})
	})
	if err != nil {
		h.doubt(at, err)
		return err
	}
	if flags&unix.AT_REMOVEDIR == 0 {
		h.saves.RemoveBackup(c, at)
	}
	h.lock.Do(func() {
		h.removedLocked(n, at)
		h.saves.NameChangedLocked(at)
	})
	return nil
}

// takeName runs work, which removes or replaces what is at a path. n is its node, or nil.
func (h *handler) takeName(c request.Caller, n *inode.Node, path origin.Path, work func() error) error {
	// Those who have the file open, in any mount, must be able to go on reading it.
	h.files.PinSource(c, n)
	h.neighbours.Tell(control.Notice{Kind: control.AboutToRemove, Path: h.paths.Absolute(path.String())})
	return work()
}

// doubt has a name looked up again, whatever the TTL, if the origin's error says that we were wrong.
func (h *handler) doubt(at inode.Dentry, err error) {
	if !origin.Missing(err) {
		return
	}
	h.lock.Do(func() {
		if n := at.Child(); n != nil {
			h.nodes.Expire(n)
		}
		h.invalidate.NameLocked(at, device.NoWait)
	})
}

// removedLocked books that a node, if there is one, has lost a name through a mount of this cache.
func (h *handler) removedLocked(n *inode.Node, at inode.Dentry) {
	if n == nil {
		return
	}
	h.saves.RemovedLocked(n, at)
	h.nodes.Remove(n, at)
	if n.Is(inode.Named) {
		h.neighbours.TellOfFileLocked(n)
	}
	h.space.FreeLocked(n)
}
