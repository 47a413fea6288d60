package save

import (
	"errors"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/publish"
)

// lockAndDiscard is discard for a caller that does not hold the name lock.
func (s *Table) lockAndDiscard(c request.Caller, n *inode.Node, failure error, cause string) {
	err := s.paths.WithNameLock(c, n, func() error {
		s.discard(c, n, failure, cause)
		return nil
	})
	if err != nil { // Even a caller that cannot wait for the lock must not leave the save to be published.
		s.discard(c, n, failure, cause)
	}
}

// discard ends a save, so that its name leads to the old file again. Its handles get the failure's errno.
// It counts as a loss that no program has heard of, until [Table.Told] says otherwise.
func (s *Table) discard(c request.Caller, n *inode.Node, failure error, cause string) {
	s.files.PinSource(c.WithStale(true), n)
	var temp tempFile
	var at inode.Dentry
	var keepsOld, keepsBytes bool
	hasBytes := s.hasBytes(n)
	s.lock.Do(func() {
		save := s.saves.of(n)
		if save == nil {
			return
		}
		errno := request.Errno(failure)
		at, temp = n.Dentry(), tempFileLocked(n, save)
		c.As = save.as
		keepsOld = save.replaces() && !save.emptied
		keepsBytes = hasBytes && (save.isOnlyCopy(errno) || errors.Is(failure, errOtherWriter))
		s.saves.end(n)
		s.files.DiscardLocked(n, errno)
		s.counts.NoteLossLocked(at)
		s.nodes.MarkNamesChanged(at.Parent)
		s.invalidate.NameLocked(at, device.Briefly) // The next lookup has to ask the origin.
		s.nodes.Set(n, inode.Removed)
		s.nodes.Retire(n)
		s.lock.Wake()
	})
	switch {
	case at.Parent == nil:
	case keepsBytes:
		s.counts.ReportFailedSave(s.paths.DescribeName(at), cause, keepsOld, s.paths.DescribeName(at.Beside(publish.PartialName(at.Name))))
		s.temps.keep(c.As, temp)
	default:
		s.counts.ReportFailedSave(s.paths.DescribeName(at), cause, keepsOld, "")
		s.temps.remove(c.As, temp)
	}
}

// hasBytes reports whether a save's file has any. Another mount may have written them.
func (s *Table) hasBytes(n *inode.Node) (has bool) {
	var file *origin.File
	var c request.Caller
	s.lock.Do(func() {
		if save := s.saves.of(n); save != nil {
			has = save.size > 0
			file, c = s.files.DescriptorLocked(n), request.As(save.as).WithStale(true)
		}
	})
	if has || file == nil {
		return has
	}
	attr, err := s.origin.Stat(c.Origin(), origin.Target{File: file})
	return err == nil && attr.Size > 0
}
