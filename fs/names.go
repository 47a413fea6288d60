package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/internal/origin"
)

// made returns the node for a name that this mount has just made.
func (m *Mount) made(at link, attr origin.Attr) *node {
	if old := at.child(); old != nil && !old.attr.SameFile(attr) {
		m.collect(m.detach(at))
	}
	m.namesChanged(at)
	return m.place(at, attr, m.now())
}

// namesChanged books that a name now leads to something else, or to nothing.
func (m *Mount) namesChanged(at link) {
	m.touchNames(at.parent)
	if path, ok := m.pathOf(at); ok && m.config.Scratch == nil {
		m.after(func() {
			m.config.Cache.Forget(m.absolute(path))
			m.config.Group.each(m, path, (*Mount).hearOfName)
		})
	}
}

// makeName serves a request that makes a name.
func (m *Mount) makeName(in *fuse.InHeader, name string, out *fuse.EntryOut,
	create func(c origin.Caller, path string) (origin.Attr, error),
) fuse.Status {
	return m.change(in, func(r request) error {
		at := link{r.node, name}
		return m.spend(nameCost, func() error {
			return m.at(r.caller, at, func(path string) error {
				attr, err := create(r.Caller, path)
				if err == nil {
					m.locked(func() { m.fillEntry(m.made(at, attr), out) })
				}
				return err
			})
		})
	})
}

func (h handler) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return h.makeName(&in.InHeader, name, out, func(c origin.Caller, path string) (origin.Attr, error) {
		return h.origin.Mkdir(c, path, origin.Mode{Bits: in.Mode, Umask: in.Umask})
	})
}

func (h handler) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return h.makeName(&in.InHeader, name, out, func(c origin.Caller, path string) (origin.Attr, error) {
		return h.origin.Mknod(c, path, origin.Mode{Bits: in.Mode, Umask: in.Umask}, in.Rdev)
	})
}

func (h handler) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return h.makeName(in, name, out, func(c origin.Caller, path string) (origin.Attr, error) {
		return h.origin.Symlink(c, path, target)
	})
}

func (h handler) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return h.change(&in.InHeader, func(r request) error {
		n, at := h.find(in.Oldnodeid), link{r.node, name}
		if n == nil {
			return syscall.ESTALE
		}
		// A second name would show a pending save to everyone.
		if err := h.holding(r.caller, n, func() error { return h.publish(r.caller, n) }); err != nil {
			return err
		}
		var attr origin.Attr
		err := h.onTarget(r.caller, n, func(t origin.Target) error {
			return h.at(r.caller, at, func(path string) (err error) {
				attr, err = h.origin.Link(r.Caller, t, path)
				return err
			})
		})
		if err != nil {
			return err
		}
		h.locked(func() {
			if n.attr.SameFile(attr) {
				h.accept(n, attr, h.now())
				h.announce(n)
				old := at.child()
				h.attach(n, at)
				h.collect(old)
			}
			h.fillEntry(h.made(at, attr), out)
		})
		return nil
	})
}
