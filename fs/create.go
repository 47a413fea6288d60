package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// openWriter opens an existing file for writing, or to truncate it.
func (m *Mount) openWriter(r request, flags uint32, out *fuse.OpenOut) error {
	if m.reopened(r, out) != nil {
		return nil
	}
	n, truncating := r.node, flags&unix.O_TRUNC != 0
	last := m.secondTry(r)
	var saving bool
	if m.locked(func() { saving = n.pendingSave() != nil }); saving && truncating {
		m.Settle(endPatience) // The last save may only be waiting for its RELEASE.
	}
	if !last && truncating && m.busyOutsideSave(n) {
		// The save gets a node of its own, and these handles keep the file that they have.
		var err error
		m.locked(func() { err = m.refuse(r) })
		m.secure(r.caller, n)
		return err
	}
	return m.holding(r.caller, n, func() (err error) {
		h := &handle{id: r.id, node: n, flags: flags, as: r.As}
		var at link
		var unnamed *origin.File
		var atomic bool
		m.locked(func() {
			if err = m.leavePassthrough(n); err != nil {
				return
			}
			if at = n.link; n.is(unlinked) {
				unnamed = n.file.opened()
			} else if n.pendingSave() != nil {
				at.name = n.file.save.sibling
			} else {
				atomic = truncating && h.writes() && m.savedAtomically(at.name)
			}
			if !n.is(named) && !last {
				err = m.refuse(r)
				return
			}
			m.addHandle(h) // From here on, no reader starts passthrough.
		})
		if err != nil {
			return err
		}
		start := m.now()
		var opened origin.Opened
		var pending *save
		if atomic {
			opened, pending, err = m.beginReplacing(r, n, at, flags)
		}
		if unnamed != nil {
			opened, err = m.origin.Open(r.Caller, origin.Target{File: unnamed}, int(flags), origin.Mode{})
		} else if err == nil && pending == nil {
			opened, err = m.openAt(r.caller, at, int(flags&^(unix.O_CREAT|unix.O_EXCL)), origin.Mode{})
		}
		if err == nil {
			m.hold(r.caller, h, opened.File)
		}
		m.locked(func() {
			if err == nil && pending == nil && !n.attr.SameFile(opened.Attr) && (n.file.handles > 1 || !opened.Attr.IsRegular()) {
				h.origin, err = opened.File, origin.ErrChanged
			}
			if err != nil {
				if m.closeHandle(h); missing(err) && !last {
					err = m.refuse(r)
				} else if missing(err) && opened.File == nil {
					err = syscall.ENOENT
				}
				return
			}
			if truncating {
				start = m.now()
			}
			m.startWriting(h, opened, start, pending)
			m.fillOpen(h, out)
		})
		if pending != nil {
			m.sourceFromWriter(r.caller, n)
		}
		return err
	})
}

// busyOutsideSave reports whether a file that would be saved atomically has writers or locks.
func (m *Mount) busyOutsideSave(n *node) (busy bool) {
	m.locked(func() {
		busy = n.file != nil && n.file.save == nil && len(n.file.writers)+len(n.file.locks) > 0 &&
			n.is(named) && n.attr.Nlink == 1 && m.savedAtomically(n.name)
	})
	return busy
}

func (m *Mount) openAt(c caller, at link, flags int, mode origin.Mode) (opened origin.Opened, err error) {
	err = m.at(c, at, func(path string) (err error) {
		opened, err = m.origin.Open(c.Caller, origin.Target{Path: path}, flags, mode)
		return err
	})
	return opened, err
}

// hold gives the keeper a writer's descriptor, before the journal says that there is one.
func (m *Mount) hold(c caller, h *handle, file *origin.File) {
	if h.writes() {
		_ = file.Pin(c.Caller, func(fd int) { m.config.Keeper.Hold(h.key(), fd) })
	}
}

// startWriting gives a handle its file on the origin, and the node that file's attributes.
func (m *Mount) startWriting(h *handle, opened origin.Opened, asOf instant, pending *save) {
	n, f := h.node, h.node.file
	emptied := h.flags&(unix.O_TRUNC|unix.O_CREAT) != 0 && opened.Attr.Size == 0
	if !n.attr.SameFile(opened.Attr) {
		m.closeSource(n)
	}
	if asOf >= n.asOf && !n.attr.SameVersion(opened.Attr) {
		m.accept(n, opened.Attr, asOf)
		m.after(func() { m.device.DropAttr(n.id) })
	}
	if pending != nil {
		f.save, m.saves[n] = pending, struct{}{}
		m.recordSave(n)
	}
	if h.writes() {
		opened.File.Follow(m.locator(n))
		h.origin = opened.File
	} else {
		m.offerSource(n, opened)
	}
	if emptied {
		f.written = h.writes()
		m.dropContent(n)
		m.shortened(n, 0)
		m.announce(n)
		m.balanceScratch()
	}
	m.recordHandle(h)
}

func (h handler) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return h.create(in, out, func(r request, mode origin.Mode) (opened origin.Opened, pending *save, err error) {
		at := link{r.node, name}
		appending := in.Flags&(unix.O_APPEND|unix.O_TRUNC) == unix.O_APPEND
		if in.Flags&unix.O_ACCMODE != unix.O_RDONLY && !appending && h.savedAtomically(name) {
			return h.beginCreating(r, at, in.Flags, mode)
		}
		opened, err = h.openAt(r.caller, at, int(in.Flags)|unix.O_CREAT, mode)
		return opened, nil, err
	}, name)
}

func (h handler) Tmpfile(_ <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return h.create(in, out, func(r request, mode origin.Mode) (opened origin.Opened, _ *save, err error) {
		err = h.on(r.caller, r.node, func(path string) (err error) {
			opened, err = h.origin.Open(r.Caller, origin.Target{Path: path}, int(in.Flags)|unix.O_TMPFILE, mode)
			return err
		})
		return opened, nil, err
	}, "")
}

// create makes a file with that name, or with none, and opens it.
func (m *Mount) create(in *fuse.CreateIn, out *fuse.CreateOut,
	open func(request, origin.Mode) (origin.Opened, *save, error), name string,
) fuse.Status {
	return m.change(&in.InHeader, func(r request) error {
		if h := m.reopened(r, &out.OpenOut); h != nil {
			m.locked(func() { m.fillEntry(h.node, &out.EntryOut) })
			return nil
		}
		var opened origin.Opened
		var pending *save
		err := m.spend(nameCost, func() (err error) {
			opened, pending, err = open(r, origin.Mode{Bits: in.Mode & 0o7777, Umask: in.Umask})
			return err
		})
		if err != nil {
			return err
		}
		if !opened.Attr.IsRegular() {
			opened.File.Close()
			return syscall.ESTALE
		}
		h := &handle{id: r.id, flags: in.Flags | unix.O_CREAT, as: r.As}
		m.hold(r.caller, h, opened.File)
		m.locked(func() {
			if name == "" {
				h.node = m.newNode(opened.Attr, m.now())
				h.node.flags |= unlinked
			} else if h.node = m.made(link{r.node, name}, opened.Attr); m.leavePassthrough(h.node) != nil {
				h.node = m.made(link{r.node, name}, opened.Attr)
			}
			m.fillEntry(h.node, &out.EntryOut)
			m.addHandle(h)
			m.startWriting(h, opened, h.node.asOf, pending)
			m.fillOpen(h, &out.OpenOut)
		})
		return nil
	})
}
