package save

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/publish"
)

// What saves and backups need done when a program changes a name, or lists a directory.

// NameChangedLocked books that a name now leads to something else, or to nothing, and tells the other mounts.
func (s *Table) NameChangedLocked(at inode.Dentry) {
	s.backups.takenOverLocked(at)
	s.neighbours.NameChangedLocked(at)
}

// RemoveName runs remove, which takes a name away from a node, or from none that is known. A pending
// save of that node goes too, and may be all that the name had. The caller holds the name lock.
func (s *Table) RemoveName(c request.Caller, n *inode.Node, remove func() error) error {
	temp, saving := s.tempFileOf(n)
	err := remove()
	if saving && (err == nil || errors.Is(err, syscall.ENOENT)) {
		s.temps.remove(c.As, temp)
		return nil
	}
	return err
}

// ReplaceName is RemoveName for a rename over that node.
func (s *Table) ReplaceName(c request.Caller, n *inode.Node, rename func() error) error {
	temp, saving := s.tempFileOf(n)
	err := rename()
	if saving && err == nil {
		s.temps.remove(c.As, temp)
	}
	return err
}

// RemovedLocked ends the saves of a node that has lost that name.
func (s *Table) RemovedLocked(n *inode.Node, at inode.Dentry) {
	s.endLocked(n)
	// A save that another mount has published may have left its name to a second node of the same file.
	for twin := range s.saves.pending() {
		if twin.Dentry() == at && twin.Attr().SameFile(n.Attr()) {
			s.endLocked(twin)
			s.nodes.Set(twin, inode.Removed)
		}
	}
}

// RemoveBackup is for a name whose file has been removed or overwritten, whichever job made its backup.
func (s *Table) RemoveBackup(c request.Caller, at inode.Dentry) { s.backups.nameGone(c, at) }

// MoveBackup takes a kept backup, whichever job made it, to its file's new name.
func (s *Table) MoveBackup(c request.Caller, from, to inode.Dentry) { s.backups.nameMoved(c, from, to) }

// Show turns the origin's listing of a directory into the mount's.
func (s *Table) Show(c request.Caller, dir *inode.Node, entries *inode.Lister) {
	s.hideTempFiles(c, dir, entries)
	if !s.readOnly {
		s.backups.hide(entries)
	}
}

// hideTempFiles takes temporary files out of a listing, and shows this mount's pending saves under their own names.
func (s *Table) hideTempFiles(c request.Caller, dir *inode.Node, entries *inode.Lister) {
	pending, own := map[string]uint64{}, map[string]bool{}
	s.lock.Do(func() {
		for n, save := range s.saves.pending() {
			if at := n.Dentry(); at.Parent == dir {
				pending[at.Name] = n.Attr().Ino
				own[save.tempName] = true
			}
		}
	})
	var others []string
	entries.DeleteFunc(func(e origin.DirEntry) bool {
		isTemp := publish.IsTemporary(e.Name)
		if isTemp && !own[e.Name] {
			others = append(others, e.Name)
		}
		_, replaced := pending[e.Name]
		return isTemp || replaced
	})
	for name, ino := range pending {
		entries.Add(origin.DirEntry{Name: name, Ino: ino, Kind: unix.S_IFREG})
	}
	if len(others) > 0 && !s.readOnly {
		go func() {
			for _, name := range others {
				s.temps.clearIfAbandoned(request.As(c.As).WithStale(true), inode.Dentry{Parent: dir, Name: name})
			}
		}()
	}
}
