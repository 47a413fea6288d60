package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

var errBusy = errors.New("the file has other writers or locks")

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
	for start := m.now(); ; time.Sleep(time.Millisecond) {
		err := m.holding(r.caller, n, func() (err error) {
			switch busy := truncating && m.busyOutsideSave(n); {
			case busy && !last: // The save gets a node of its own, and these handles keep the file that they have.
				m.locked(func() { err = m.refuse(r) })
				m.secure(r.caller, n)
				return err
			case busy && m.now()-start < retryWindow: // Most likely a rival's save has just been published.
				return errBusy
			}
			return m.openClaimed(r, flags, last, out)
		})
		if !errors.Is(err, errBusy) {
			return err
		}
	}
}

// busyOutsideSave reports whether a file that would be saved atomically has writers or locks.
func (m *Mount) busyOutsideSave(n *node) (busy bool) {
	m.locked(func() {
		busy = n.file != nil && n.file.save == nil && len(n.file.writers)+len(n.file.locks) > 0 &&
			!n.is(unlinked) && n.attr.Nlink <= 1 && m.savedAtomically(n.name)
	})
	return busy
}

// openClaimed is the rest of openWriter. With last, the kernel will not try again.
func (m *Mount) openClaimed(r request, flags uint32, last bool, out *fuse.OpenOut) (err error) {
	n, truncating := r.node, flags&unix.O_TRUNC != 0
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
