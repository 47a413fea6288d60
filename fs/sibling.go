package fs

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

const (
	siblingPrefix, siblingSuffix = ".stagefs-", ".tmp"
	// A live save touches its sibling this often, so one that is far older has no writer on any node.
	heartbeat      = 10 * time.Minute
	abandonedAfter = 24 * time.Hour
)

func isSibling(name string) bool {
	return strings.HasPrefix(name, siblingPrefix) && strings.HasSuffix(name, siblingSuffix)
}

func (m *Mount) savedAtomically(name string) bool {
	return slices.ContainsFunc(m.config.Atomic, func(pattern string) bool {
		return doublestar.MatchUnvalidated(pattern, name)
	}) && !isSibling(name)
}

// createSibling starts a save in a directory. A repeated request comes to the same name.
func (m *Mount) createSibling(r request, dir *node, flags uint32, mode origin.Mode) (opened origin.Opened, s *save, err error) {
	s = &save{sibling: fmt.Sprintf("%s%s-%x%s", siblingPrefix, m.config.ID, r.id, siblingSuffix), opener: r.thread.Process()}
	err = m.at(r.caller, link{dir, s.sibling}, func(path string) (err error) {
		m.config.Keeper.NoteSave(s.sibling, m.absolute(path), r.As)
		opened, err = m.origin.Open(r.Caller, origin.Target{Path: path}, int(flags)|unix.O_CREAT|unix.O_EXCL, mode)
		return err
	})
	if err != nil {
		m.removeSibling(r.As, link{dir, s.sibling})
		return opened, nil, err
	}
	return opened, s, nil
}

// removeSibling goes on in the background if the origin is slow: the caller may be dying.
func (m *Mount) removeSibling(as *origin.Identity, at link) {
	m.releasing.Add(1)
	m.briefly(time.Second, func() {
		defer m.releasing.Add(-1)
		c := m.as(as)
		remove := func() error {
			return m.at(c, at, func(path string) error { return m.origin.Remove(c.Caller, path, 0) })
		}
		err := remove()
		// EIO may mean that --timeout ran out, in an outage that goes on or has only just ended.
		for tries := 0; errors.Is(err, syscall.EIO) && tries < 2 && m.giveUp(c)() == nil; tries++ {
			if m.origin.Down() != nil {
				tries = 0
			}
			err = remove()
		}
		if err == nil || missing(err) {
			m.config.Keeper.ForgetSave(at.name)
		}
	})
}

// beginCreating starts the save of a file that the kernel believes is new.
func (m *Mount) beginCreating(r request, at link, flags uint32, mode origin.Mode) (origin.Opened, *save, error) {
	err := m.at(r.caller, at, func(path string) error {
		_, err := m.origin.Stat(r.Caller, origin.Target{Path: path})
		return err
	})
	switch {
	case err == nil && flags&unix.O_EXCL != 0:
		return origin.Opened{}, nil, syscall.EEXIST
	case err == nil: // The kernel will look again, and open it.
		m.locked(func() { m.retrying[r.thread] = refusal{at, m.now()} })
		return origin.Opened{}, nil, origin.ErrChanged
	case !errors.Is(err, syscall.ENOENT):
		return origin.Opened{}, nil, err
	}
	opened, s, err := m.createSibling(r, at.parent, flags, mode)
	if err == nil {
		s.exclusive = flags&unix.O_EXCL != 0 || flags&unix.O_TRUNC == 0
	}
	return opened, s, err
}

// beginReplacing starts a save over an existing file. Without a save or an error, the file
// has to be written in place.
func (m *Mount) beginReplacing(r request, n *node, at link, flags uint32) (opened origin.Opened, s *save, err error) {
	old, err := m.openAt(r.caller, at, int(flags&unix.O_ACCMODE), origin.Mode{})
	if err != nil {
		return opened, nil, err
	}
	defer old.File.Close()
	var obstacle string
	m.locked(func() {
		switch dir := at.parent.attr; {
		case !old.Attr.IsRegular():
			err = origin.ErrChanged
		case old.Attr.Nlink > 1:
			obstacle = "it has several hard links"
		case len(n.file.writers) > 1 || len(n.file.locks) > 0:
			obstacle = "it is already open for writing, or locked"
		case dir.Mode&unix.S_ISVTX != 0 && r.uid != 0 && r.uid != old.Attr.UID && r.uid != dir.UID:
			obstacle = "it is another user's, in a sticky directory"
		}
	})
	if err == nil && obstacle == "" {
		opened, s, err = m.createSibling(r, at.parent, flags, origin.Mode{Bits: 0o600})
		if errors.Is(err, syscall.EACCES) || errors.Is(err, syscall.EPERM) {
			obstacle, err = "its directory takes no new file", nil
		} else if err != nil && !errors.Is(err, syscall.EINTR) {
			m.reportDiscarded(m.describe(n), causeOf(err), true)
		}
	}
	if s != nil {
		m.locked(func() { s.replaces, s.oldInode = true, m.inode(n.attr.Dev, n.attr.Ino) })
		opened.Attr, err = opened.File.Resemble(r.Caller, old)
		if err == nil && opened.Attr.GID != old.Attr.GID {
			obstacle = "a new file could not be given its group"
		}
		if err != nil || obstacle != "" {
			opened.File.Close()
			m.removeSibling(r.As, link{at.parent, s.sibling})
			opened, s = origin.Opened{}, nil
		}
	}
	if obstacle != "" {
		m.config.Log.Warn("writing in place, so a failed save would not keep the old file", "file", m.describe(n), "because", obstacle)
	}
	return opened, s, err
}

// withSaves turns the origin's listing into the mount's: no siblings, and this mount's pending
// saves under their own names.
func (m *Mount) withSaves(c caller, dir *node, entries []origin.DirEntry) []origin.DirEntry {
	pending := map[string]uint64{}
	m.locked(func() {
		for n := range m.saves {
			if n.parent == dir && n.pendingSave() != nil {
				pending[n.name] = n.attr.Ino
			}
		}
	})
	var siblings []string
	entries = slices.DeleteFunc(entries, func(e origin.DirEntry) bool {
		if isSibling(e.Name) {
			siblings = append(siblings, e.Name)
			return true
		}
		_, replaced := pending[e.Name]
		return replaced
	})
	for name, ino := range pending {
		entries = append(entries, origin.DirEntry{Name: name, Ino: ino, Kind: unix.S_IFREG})
	}
	if len(siblings) > 0 && !m.config.ReadOnly {
		m.background(func() { m.removeAbandoned(m.as(c.As).impatient(true), dir, siblings) })
	}
	return entries
}

// removeAbandoned removes those of the siblings that a crashed node has left.
func (m *Mount) removeAbandoned(c caller, dir *node, siblings []string) {
	for _, name := range siblings {
		if strings.HasPrefix(name, siblingPrefix+m.config.ID) {
			continue
		}
		_ = m.at(c, link{dir, name}, func(path string) error {
			attr, err := m.origin.Stat(c.Caller, origin.Target{Path: path})
			if err == nil && attr.IsRegular() && time.Since(time.Unix(0, max(attr.Mtime, attr.Ctime))) > abandonedAfter {
				m.config.Log.Info("removing what a crashed save left", "file", m.absolute(path))
				return m.origin.Remove(c.Caller, path, 0)
			}
			return nil
		})
	}
}

// touchSiblings shows other nodes that this mount's saves are alive. Setting the access time moves the ctime.
func (m *Mount) touchSiblings() {
	now := origin.Change{Times: &[2]unix.Timespec{{Nsec: unix.UTIME_NOW}, {Nsec: unix.UTIME_OMIT}}}
	for n := range m.saves {
		if file, c := n.file.opened(), m.as(n.file.as).impatient(true); file != nil {
			m.background(func() { _, _ = m.origin.SetAttr(c.Caller, origin.Target{File: file}, now) })
		}
	}
}
