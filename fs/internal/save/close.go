package save

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/sys/proc"
)

// Sync is an fsync through a handle. A reader's is for what the file's writers wrote.
func (s *Table) Sync(c request.Caller, h *openfile.Handle, level openfile.Assurance) (err error) {
	n := h.Node()
	var writer *openfile.Handle
	s.lock.Do(func() {
		err = s.files.FailureLocked(n)
		for _, other := range s.files.OpenedWritersLocked(n) {
			if writer == nil || other == h {
				writer = other
			}
		}
	})
	if err == nil && writer != nil {
		err = s.confirm(c, writer, level)
	}
	if err == nil && writer != nil {
		err = s.afterSync(c, n)
	}
	return s.Told(n, err)
}

// Flush is the close of one of a writer's descriptors, and the last chance to report an error.
func (s *Table) Flush(c request.Caller, h *openfile.Handle) error {
	if s.closedByKill(c, h.Node()) {
		return nil
	}
	if err := s.confirm(c, h, openfile.FlushOnly); err != nil {
		return err
	}
	return s.afterClose(c, h)
}

// Release is the end of a writer's handle, which closeHandle closes. It decides the file's save if
// that is the last.
func (s *Table) Release(c request.Caller, h *openfile.Handle, closeHandle func()) {
	if s.policy.ReportsErrorsLate() { // Pages of a mapping can be written after the last FLUSH.
		_ = s.confirm(c, h, openfile.FlushOnly)
	}
	// With the name locked, two last writers cannot each leave the save to the other.
	err := s.paths.WithNameLock(c, h.Node(), func() error {
		s.beforeRelease(c, h.Node())
		closeHandle()
		return nil
	})
	if err != nil {
		closeHandle()
	}
}

// confirm is the handles' confirm, for a caller that does not hold the name lock. It books a failure.
func (s *Table) confirm(c request.Caller, h *openfile.Handle, level openfile.Assurance) error {
	var wroteInPlace bool
	var err error
	s.lock.Do(func() {
		n := h.Node()
		err = s.files.FailureLocked(n)
		wroteInPlace = h.IsUnflushedLocked() && s.saves.of(n) == nil && !n.Is(inode.Removed) && s.patterns.Match(n.Dentry().Name)
	})
	if err != nil {
		return err
	}
	err = s.files.Confirm(c, h, level)
	if err == nil && wroteInPlace && s.wasReplacedUnder(c, h) {
		err = errReplaced
	}
	if errors.Is(err, syscall.EINTR) { // The writes may be whole, and RELEASE asks again.
		s.Fail(c, h.Node(), err)
	} else if err != nil {
		s.WriteLost(c, h.Node(), err)
	}
	return err
}

var errReplaced = fmt.Errorf("another node replaced the file while it was open for writing: %w", syscall.ESTALE)

// wasReplacedUnder reports whether a handle has written to a file after another node took its last
// name. That node's save cannot see this descriptor, and would on the origin have truncated its file.
func (s *Table) wasReplacedUnder(c request.Caller, h *openfile.Handle) bool {
	var at inode.Dentry
	var known origin.Attr
	s.lock.Do(func() { at, known = h.Node().Dentry(), h.Node().Attr() })
	c = c.WithStale(true)
	now, err := s.paths.Stat(c, at)
	if err != nil || now.SameFile(known) {
		return false
	}
	own, err := s.origin.Stat(c.Origin(), origin.Target{File: h.Origin()})
	if err != nil || !own.SameFile(known) {
		return err == nil || origin.Missing(err) || errors.Is(err, syscall.ESTALE)
	}
	// Of two programs that each write the whole file, one may win.
	overwritten := h.Flags()&(unix.O_TRUNC|unix.O_APPEND) == unix.O_TRUNC && own.Size <= now.Size
	if own.Mtime < now.Mtime || overwritten {
		return false
	}
	if own.Nlink != 1 {
		return own.Nlink == 0
	}
	backup, err := s.paths.Stat(c, backupOf(at))
	return err == nil && backup.SameFile(own)
}

// afterSync follows a good fsync. The program now counts on its bytes, so they get their name unless
// that would cost an older version.
func (s *Table) afterSync(c request.Caller, n *inode.Node) error {
	var isNew bool
	s.lock.Do(func() {
		s.saves.update(n, func(save *Save) {
			isNew = !save.hasOlderVersion()
			if !save.synced {
				save.synced = true
				s.noteLocked(n, save)
			}
		})
	})
	if !isNew {
		return nil
	}
	return s.paths.WithNameLock(c, n, func() error { return s.publish(c, n) })
}

// closedByKill reports whether a save is being closed by a process that is dying of a signal.
func (s *Table) closedByKill(c request.Caller, n *inode.Node) bool {
	if s.pending(n) == nil {
		return false
	}
	signal := c.Thread.KilledBy()
	if signal == 0 {
		return false
	}
	process, verdict := c.Thread.Process(), verdictWait
	s.lock.Do(func() {
		s.saves.update(n, func(save *Save) { verdict = save.closedByKill(process) })
	})
	if verdict == verdictDiscard {
		s.writerKilled(c, n, signal)
	}
	return true
}

// afterClose is the close of one descriptor of a handle. It may publish the handle's save.
func (s *Table) afterClose(c request.Caller, h *openfile.Handle) (err error) {
	n := h.Node()
	var holders []proc.Thread
	var file proc.File
	var onlyHandle bool
	s.lock.Do(func() {
		save := s.saves.of(n)
		if save == nil {
			err = s.files.FailureLocked(n)
			return
		}
		holders = save.processes()
		onlyHandle = len(s.files.WritersLocked(n)) == 1
		file = proc.File{
			Mount: s.mountNumber, Name: n.Dentry().Name,
			Inode: s.paths.InodeNumberLocked(n), OldInode: save.oldInode, OldIsOpen: s.oldFileHasWriterLocked(n),
		}
	})
	if holders == nil {
		return err
	}
	// /proc does not show which open a descriptor comes from, so with two opens any close may be a last one.
	closerHolds := c.Thread.CanWrite(file)
	if closerHolds && onlyHandle {
		return nil
	}
	process := c.Thread.Process()
	isHeld := func() bool { return closerHolds || isHeldBesides(process, holders, file) }
	decide := func() error { return s.decideAtClose(c, h, process, isHeld) }
	err = s.paths.WithNameLock(c, n, decide)
	if errors.Is(err, errPostponed) { // The other writers may only be waiting for their RELEASE.
		s.AwaitCloses(EndPatience)
		err = s.paths.WithNameLock(c, n, decide)
	}
	if errors.Is(err, errPostponed) {
		return nil
	}
	return err
}

// decideAtClose publishes a save that a process has closed, if that has made the file or nobody holds
// it any more. The caller holds the name lock.
func (s *Table) decideAtClose(c request.Caller, h *openfile.Handle, process proc.Thread, isHeld func() bool) (err error) {
	n, verdict := h.Node(), verdictWait
	var onlyHandle bool
	s.lock.Do(func() {
		err = s.files.FailureLocked(n)
		onlyHandle = len(s.files.WritersLocked(n)) == 1
		s.saves.update(n, func(save *Save) { verdict = save.closedBy(process, onlyHandle) })
	})
	if err != nil || verdict != verdictPublish && isHeld() {
		return err
	}
	if !onlyHandle {
		return s.end(c, n, forEarlyClose)
	}
	err = s.publish(c, n)
	if err == nil {
		s.lock.Do(func() { s.files.MarkLeftOverLocked(h) })
	}
	return err
}

// isHeldBesides reports whether a process other than the closer may still write to a file. It looks
// at those that are known to have had the file, and at their descendants. One that it misses only
// goes on in place, as it would on the origin.
func isHeldBesides(closer proc.Thread, known []proc.Thread, file proc.File) bool {
	return slices.ContainsFunc(proc.Family(append(known, closer)), func(process proc.Thread) bool {
		return process != closer && process.MayHold(file)
	})
}

// oldFileHasWriterLocked reports whether a file that had a node's name before it is still open for writing.
func (s *Table) oldFileHasWriterLocked(n *inode.Node) bool {
	for h := range s.files.AllWritersLocked() {
		if h.Node() != n && h.Node().Dentry() == n.Dentry() {
			return true
		}
	}
	return false
}

// beforeRelease comes before a writer's handle is closed. The caller holds the name lock.
func (s *Table) beforeRelease(c request.Caller, n *inode.Node) {
	verdict := verdictWait
	s.lock.Do(func() {
		if save := s.saves.of(n); save != nil && len(s.files.WritersLocked(n)) == 1 {
			verdict = save.released()
		}
	})
	s.carryOut(c, n, verdict, "the last process that had it open was killed")
}

// carryOut publishes a save, or discards it for that cause. The caller holds the name lock.
func (s *Table) carryOut(c request.Caller, n *inode.Node, decided verdict, cause string) {
	switch decided {
	case verdictPublish:
		_ = s.publish(c, n) // It has told the log.
	case verdictDiscard:
		s.discard(c, n, syscall.EIO, cause)
	}
}
