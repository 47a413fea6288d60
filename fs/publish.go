package fs

import (
	"errors"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// publish puts a save in its place, or discards it. The caller has claimed the node.
func (m *Mount) publish(c caller, n *node) (err error) {
	var s save
	var writers []*handle
	var at link
	var ino uint64
	m.locked(func() {
		if n.pendingSave() != nil {
			s, writers, at, ino = *n.file.save, slices.Clone(n.file.writers), n.link, n.attr.Ino
		}
	})
	if writers == nil {
		return nil
	}
	if s.torn {
		err = errTorn
	}
	for _, h := range writers {
		if err == nil && h.origin != nil {
			err = m.confirm(c, h, syncAll)
		}
	}
	if err == nil {
		err = m.at(c, link{at.parent, s.sibling}, func(from string) error {
			return m.origin.Publish(c.Caller, from, from[:len(from)-len(s.sibling)]+at.name, ino, s.exclusive)
		})
	}
	if err != nil {
		if !errors.Is(err, syscall.EINTR) { // What a dying closer wrote is whole, so RELEASE tries again.
			m.discard(c, n, syscall.Errno(status(err)), causeOf(err))
		}
		return err
	}
	m.locked(func() {
		m.endSave(n)
		m.touch(n)
		if rival := at.child(); rival != nil && rival != n && rival.pendingSave() == nil {
			m.retire(rival)
			m.dropName(at)
		}
		m.namesChanged(at)
	})
	return nil
}

// endSave makes a save's node an ordinary one.
func (m *Mount) endSave(n *node) {
	if s := n.pendingSave(); s != nil {
		n.file.save = nil
		delete(m.saves, n)
		m.recordID(recordSaveGone, n.id)
		m.after(func() { m.config.Keeper.ForgetSave(s.sibling) })
	}
}

func (m *Mount) failSave(c caller, n *node, errno syscall.Errno, cause string) {
	// Even a caller that cannot wait for the claim must not leave the save to be published.
	if m.holding(c, n, func() error { m.discard(c, n, errno, cause); return nil }) != nil {
		m.discard(c, n, errno, cause)
	}
}

// discard ends a save, so that its name leads to the old file again. Its handles get errno.
func (m *Mount) discard(c caller, n *node, errno syscall.Errno, cause string) {
	m.secure(c.impatient(true), n)
	name := m.describe(n)
	var s *save
	var at link
	m.locked(func() {
		if s, at = n.pendingSave(), n.link; s == nil {
			return
		}
		s.failure = errno
		m.recordSave(n)
		m.touchNames(at.parent)
		n.flags |= unlinked
		m.retire(n)
	})
	if s == nil {
		return
	}
	m.reportDiscarded(name, cause, s.replaces)
	m.briefly(200*time.Millisecond, func() { m.device.DropName(at.parent.id, at.name) })
	m.removeSibling(c.As, link{at.parent, s.sibling})
}

func (m *Mount) reportDiscarded(name, cause string, replaces bool) {
	message := "save failed, and the old file was kept"
	if !replaces {
		message = "save failed, and no partial file was kept"
	}
	m.config.Log.Error(message, "file", name, "cause", cause)
	m.counts.savesDiscarded.Add(1)
	m.locked(func() {
		const kept = 5
		m.saveErrors = append(m.saveErrors[max(0, len(m.saveErrors)+1-kept):], strconv.Quote(name[max(0, len(name)-1024):])+": "+cause)
		m.recordCounts()
	})
}

func causeOf(err error) string {
	switch {
	case errors.Is(err, syscall.EDQUOT):
		return "the quota on the origin is full"
	case errors.Is(err, syscall.ENOSPC):
		return "the origin has no space left"
	case errors.Is(err, syscall.EEXIST):
		return "another node created the file meanwhile"
	}
	return err.Error()
}

func killedBy(signal unix.Signal) string {
	return "the writer was killed by " + unix.SignalName(signal)
}

// endSaves settles the saves that are pending when the mount ends.
func (m *Mount) endSaves() {
	unmounted := false
	select {
	case <-m.Unmounted():
		unmounted = true
	default:
	}
	var work []func()
	m.locked(func() {
		for n := range m.saves {
			s, c := n.file.save, m.as(n.file.as)
			whole := unmounted && s.closed && !s.suspect
			work = append(work, func() {
				_ = m.holding(c, n, func() error {
					if whole {
						return m.publish(c, n)
					}
					m.discard(c, n, syscall.EIO, "the mount ended while the file was open")
					return nil
				})
			})
		}
	})
	m.briefly(endPatience, func() {
		for _, settle := range work {
			settle()
		}
	})
}
