package fs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// renaming is one rename, with the nodes at its two names.
type renaming struct {
	from, to      link
	moved, victim *node // nil where the table has none
	flags         uint
	request       uint64
}

func (h handler) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	return h.change(&in.InHeader, func(r request) error {
		rn := renaming{from: link{r.node, oldName}, to: link{h.find(in.Newdir), newName}, flags: uint(in.Flags), request: r.id}
		if h.renamed[r.id] {
			return nil
		}
		if rn.to.parent == nil {
			return syscall.ESTALE
		}
		undo, err := h.claim(r.caller, func() []*node {
			rn.moved, rn.victim = rn.from.child(), rn.to.child()
			return []*node{rn.moved, rn.victim}
		})
		if err != nil {
			return err
		}
		defer undo()
		var keepsSaving bool
		h.locked(func() {
			keepsSaving = rn.moved.pendingSave() != nil && rn.victim.pendingSave() == nil && rn.flags == 0 && h.savedAtomically(newName)
		})
		if keepsSaving {
			return h.renameSave(r.caller, rn)
		}
		// Under any other name a save cannot wait for its close. One that is overwritten need not.
		for _, n := range []*node{rn.moved, rn.victim} {
			if n != nil && (n == rn.moved || rn.flags != 0) {
				if err := h.publish(r.caller, n); err != nil {
					return err
				}
			}
		}
		return h.rename(r.caller, rn)
	})
}

// between runs work with the origin's paths for two names.
func (m *Mount) between(c caller, from, to link, work func(from, to string) error) error {
	return m.at(c, from, func(from string) error {
		return m.at(c, to, func(to string) error { return work(from, to) })
	})
}

func (m *Mount) rename(c caller, rn renaming) error {
	var ino uint64
	var overwritten *save
	m.locked(func() {
		if overwritten = rn.victim.pendingSave(); rn.moved != nil {
			ino = rn.moved.attr.Ino
		}
	})
	exchange := rn.flags&unix.RENAME_EXCHANGE != 0
	var from, to string
	err := m.between(c, rn.from, rn.to, func(fromPath, toPath string) error {
		if from, to = fromPath, toPath; !exchange {
			m.secureEverywhere(c, rn.victim, to)
		}
		return m.origin.Rename(c.Caller, from, to, rn.flags, ino)
	})
	if err != nil {
		m.doubt(rn.from, err)
		return err
	}
	if overwritten != nil {
		m.removeSibling(c.As, link{rn.to.parent, overwritten.sibling})
	}
	m.locked(func() {
		if !exchange && m.config.Scratch == nil {
			m.after(func() { m.config.Group.moved(m, from, to) })
		}
		m.move(rn, exchange)
		m.namesChanged(rn.from)
		m.namesChanged(rn.to)
	})
	return nil
}

// move does a rename in the table.
func (m *Mount) move(rn renaming, exchange bool) {
	m.recordID(recordRenamed, rn.request)
	if rn.moved == rn.victim { // Two names of one file: nothing happens.
		return
	}
	if !exchange {
		m.removed(rn.victim, rn.to)
	}
	if exchange || rn.moved != nil && rn.moved.dir != nil {
		m.directoryMoves++
	}
	m.detach(rn.from)
	m.detach(rn.to)
	if rn.moved != nil {
		m.attach(rn.moved, rn.to)
		m.touch(rn.moved)
	}
	if exchange && rn.victim != nil {
		m.attach(rn.victim, rn.from)
		m.touch(rn.victim)
	}
}

// renameSave gives a pending save another name. The file that has that name stays until the
// save is published; the one that had the old name is gone, as it would be without us.
func (m *Mount) renameSave(c caller, rn renaming) error {
	n := rn.moved
	var s save
	var ino uint64
	m.locked(func() { s, ino = *n.file.save, n.attr.Ino })
	if rn.from.parent != rn.to.parent {
		err := m.between(c, link{rn.from.parent, s.sibling}, link{rn.to.parent, s.sibling}, func(from, to string) error {
			if err := m.origin.Rename(c.Caller, from, to, 0, ino); err != nil {
				return err
			}
			m.config.Keeper.NoteSave(s.sibling, m.absolute(to), c.As)
			return nil
		})
		if err != nil {
			return err
		}
	}
	m.secure(c, rn.victim)
	if s.replaces {
		err := m.between(c, rn.from, rn.to, func(from, to string) error {
			if _, err := m.origin.Stat(c.Caller, origin.Target{Path: to}); errors.Is(err, syscall.ENOENT) {
				return m.origin.Rename(c.Caller, from, to, 0, 0)
			}
			return m.origin.Remove(c.Caller, from, 0)
		})
		if err != nil && !missing(err) {
			m.config.Log.Warn("a file that was renamed during its save stays under its old name too", "file", m.describe(n), "cause", err)
		}
	}
	m.locked(func() {
		m.move(rn, false)
		if pending := n.pendingSave(); pending != nil {
			pending.replaces, pending.exclusive = s.replaces || rn.victim != nil, false
			m.recordSave(n)
		}
		m.namesChanged(rn.from)
		m.namesChanged(rn.to)
	})
	return nil
}
