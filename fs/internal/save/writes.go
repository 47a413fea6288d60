package save

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/sys/proc"
)

// WroteLocked is a write to a node of the range from off to end. An empty range is a preallocation
// up to there. The journal hears of it at NoteWriter.
func (s *Table) WroteLocked(n *inode.Node, off, end int64) {
	if save := s.saves.of(n); save != nil {
		save.wrote(off, end)
	}
}

// TruncatedLocked is a truncation of a node to that size.
func (s *Table) TruncatedLocked(n *inode.Node, size int64) {
	if size == 0 && !s.isSaveLocked(n) { // The file is being written anew.
		s.counts.ClearLossLocked(n.Dentry())
	}
	s.saves.update(n, func(save *Save) { save.resized(size) })
}

// TornLocked is for a write that the kernel failed while it was passing it to a server that died.
func (s *Table) TornLocked(n *inode.Node) {
	s.files.WriteFailedLocked(n, syscall.EIO)
	s.saves.update(n, (*Save).writeLost)
}

// isSaveLocked reports whether a node has a save that is pending or has been discarded.
func (s *Table) isSaveLocked(n *inode.Node) bool {
	return s.saves.of(n) != nil || s.files.FailureLocked(n) != nil
}

// WithRoom runs work, which takes room on the origin. When that is full, backups make way.
func (s *Table) WithRoom(work func() error) error {
	err := work()
	if !isOutOfSpace(err) {
		return err
	}
	madeRoom := s.backups.makeRoom()
	if !madeRoom || errors.Is(err, origin.ErrEarlierWrite) { // A retry would hide the loss of that write.
		return err
	}
	return work()
}

// NoteWriter books who has written to a node, in case it is a save.
func (s *Table) NoteWriter(c request.Caller, n *inode.Node) {
	var save *Save
	var knownThread bool
	s.lock.Do(func() {
		save = s.saves.of(n)
		knownThread = save != nil && save.knowsThread(c.Thread)
	})
	if save == nil {
		return
	}
	var process proc.Thread
	if c.Thread == 0 { // A mapping is written back when its process dies, perhaps long after close.
		if signal := save.opener.KilledBy(); signal != 0 {
			s.writerKilled(c, n, signal)
			return
		}
	} else if !knownThread {
		process = c.Thread.Process()
	}
	s.lock.Do(func() {
		s.saves.update(n, func(save *Save) { save.writtenBy(c.Thread, process) })
	})
}

// writerKilled discards a save. Whoever started the writer hears of the kill, but another opener does not.
func (s *Table) writerKilled(c request.Caller, n *inode.Node, signal unix.Signal) {
	s.lockAndDiscard(c, n, syscall.EIO, "the writer was killed by "+unix.SignalName(signal))
	s.lock.Do(func() {
		if len(s.files.WritersLocked(n)) <= 1 {
			s.counts.ClearLossLocked(n.Dentry())
		}
	})
}

// Told is for the error, if any, of a call whose result programs check, as they do not that of close.
func (s *Table) Told(n *inode.Node, err error) error {
	if err != nil {
		s.lock.Do(func() { s.counts.ClearLossLocked(n.Dentry()) })
	}
	return err
}

// WriteLost is WriteFailed for an error that came after the write had returned.
func (s *Table) WriteLost(c request.Caller, n *inode.Node, err error) {
	if isOutOfSpace(err) {
		s.backups.makeRoom()
	}
	var isSave bool
	s.lock.Do(func() {
		isSave = s.isSaveLocked(n)
		if !isSave && !n.Is(inode.Removed) && s.files.WriteErrorLocked(n) == nil {
			s.counts.NoteLossLocked(n.Dentry())
		}
	})
	s.WriteFailed(c, n, err)
	if !isSave {
		s.counts.ReportLostWrite(s.paths.Describe(n), causeOf(err))
	}
}

// WriteFailed keeps a file with a hole in it from passing for a checkpoint.
func (s *Table) WriteFailed(c request.Caller, n *inode.Node, err error) {
	s.lock.Do(func() { s.files.WriteFailedLocked(n, request.Errno(err)) })
	if s.pending(n) != nil && !errors.Is(err, syscall.EINTR) {
		s.lockAndDiscard(c, n, err, causeOf(err))
	} else {
		s.Fail(c, n, err)
	}
}

// Fail discards a node's save, if it has one, for an error that its program is about to get.
func (s *Table) Fail(c request.Caller, n *inode.Node, err error) {
	if s.pending(n) == nil {
		return
	}
	if errors.Is(err, syscall.EINTR) {
		s.lockAndDiscard(c, n, syscall.EIO, "the writer was killed")
	} else {
		s.lockAndDiscard(c, n, err, causeOf(err))
	}
	_ = s.Told(n, err)
}

func isOutOfSpace(err error) bool {
	return errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.ENOSPC)
}

func causeOf(err error) string {
	switch {
	case errors.Is(err, cache.ErrScratchFull):
		return "the scratch is full"
	case errors.Is(err, syscall.EDQUOT):
		return "the quota on the origin is full"
	case errors.Is(err, syscall.ENOSPC):
		return "the origin has no space left"
	}
	return err.Error()
}
