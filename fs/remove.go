package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func (h handler) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return h.change(in, func(r request) error { return h.remove(r.caller, link{r.node, name}, 0) })
}

func (h handler) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return h.change(in, func(r request) error {
		at := link{r.node, name}
		err := h.remove(r.caller, at, unix.AT_REMOVEDIR)
		// On NFS a removed file stays, under another name, until we and the keeper have closed it.
		for pause := time.Millisecond; pause < 200*time.Millisecond && errors.Is(err, syscall.ENOTEMPTY) && h.justClosed(at); pause *= 2 {
			h.Settle(time.Second)
			time.Sleep(pause)
			err = h.remove(r.caller, at, unix.AT_REMOVEDIR)
		}
		return err
	})
}

// justClosed reports whether all that a directory is known to have held was removed a moment ago.
func (m *Mount) justClosed(at link) (yes bool) {
	m.locked(func() {
		n := at.child()
		yes = n != nil && n.dir != nil && n.dir.empty() && n.dir.changedAt > 0 && m.now()-n.dir.changedAt < time.Second
	})
	return yes
}

func (m *Mount) remove(c caller, at link, flags int) error {
	var n *node
	undo, err := m.claim(c, func() []*node { n = at.child(); return []*node{n} })
	if err != nil {
		return err
	}
	defer undo()
	var pending *save
	m.locked(func() { pending = n.pendingSave() })
	err = m.at(c, at, func(path string) error {
		m.secureEverywhere(c, n, path)
		return m.origin.Remove(c.Caller, path, flags)
	})
	if err != nil && (pending == nil || !errors.Is(err, syscall.ENOENT)) {
		m.doubt(at, err)
		return err
	}
	if pending != nil {
		m.removeSibling(c.As, link{at.parent, pending.sibling})
	}
	m.locked(func() {
		m.removed(n, at)
		m.namesChanged(at)
	})
	return nil
}

// doubt has a name looked up again, whatever the TTL, if the origin's error says that we were wrong.
func (m *Mount) doubt(at link, err error) {
	if missing(err) {
		m.locked(func() {
			if n := at.child(); n != nil {
				n.flags |= expired
			}
		})
		m.background(func() { m.device.DropName(at.parent.id, at.name) })
	}
}

// removed books that a node, if there is one, has lost a name through this daemon.
func (m *Mount) removed(n *node, at link) {
	if n == nil {
		return
	}
	m.endSave(n)
	if at.child() == n {
		m.detach(at)
	}
	m.touch(n)
	attr := n.attr
	if attr.Nlink--; attr.IsDir() || n.attr.Nlink == 0 {
		attr.Nlink = 0
	}
	if m.setAttr(n, attr); n.is(named) {
		m.tellPeers(n)
	} else if n.flags |= unlinked; attr.Nlink > 0 {
		m.hardLinks[idOf(attr)] = n // Its other name may be looked up yet.
	}
	m.recordNode(n)
	m.freeScratch(n)
}

// secureEverywhere keeps the file at a path readable for those who have it open, in any mount.
func (m *Mount) secureEverywhere(c caller, n *node, path string) {
	m.secure(c, n)
	m.config.Group.each(m, path, func(peer *Mount, path string) {
		var theirs *node
		peer.locked(func() { theirs = peer.nodeAt(path) })
		peer.secure(peer.self().impatient(true), theirs)
	})
}
