package fs

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/atomicsave"
	"stagefs/internal/base/proc"
)

// saver tells saves what happens to their files, and carries out their verdicts; see package atomicsave.
type saver struct {
	*core
	patterns   atomicsave.Patterns
	files      *openFiles
	saves      *saveTable
	temps      *tempFiles
	backups    *backups
	neighbours *neighbours
	retries    *retries
}

func (s *saver) pending(n *node) (save *atomicsave.Save) {
	s.lock.Do(func() { save = pendingSaveLocked(n) })
	return save
}

// wrote books a write of the range from off to end, in case the node is a save.
func (s *saver) wrote(c caller, n *node, off, end int64) {
	var save *atomicsave.Save
	var knownThread bool
	s.lock.Do(func() {
		save = pendingSaveLocked(n)
		knownThread = save != nil && save.KnowsThread(c.thread)
	})
	if save == nil {
		return
	}
	var process proc.Thread
	if c.thread == 0 { // A mapping is written back when its process dies, perhaps long after close.
		if signal := save.Opener().KilledBy(); signal != 0 {
			s.lockAndDiscard(c, n, syscall.EIO, killedBy(signal))
			return
		}
	} else if !knownThread {
		process = c.thread.Process()
	}
	s.lock.Do(func() {
		s.saves.update(n, func(save *atomicsave.Save) { save.Wrote(c.thread, process, off, end) })
	})
}

// confirm is the handles' confirm, for a caller that does not hold the name lock. It books a failure.
func (s *saver) confirm(c caller, h *handle, level assurance) error {
	err := s.files.confirm(c, h, level)
	if errors.Is(err, syscall.EINTR) { // The writes may be whole, and RELEASE asks again.
		s.fail(c, h.node, err)
	} else if err != nil {
		s.writeLost(c, h.node, err)
	}
	return err
}

// writeLost is writeFailed for an error that came after the write had returned.
func (s *saver) writeLost(c caller, n *node, err error) {
	if isOutOfSpace(err) {
		s.backups.removeAll()
	}
	if !s.writeFailed(c, n, err) {
		s.counts.reportLostWrite(s.paths.describe(n), causeOf(err))
	}
}

// writeFailed keeps a file with a hole in it from passing for a checkpoint. It reports whether the
// file is gone, and the log has been told.
func (s *saver) writeFailed(c caller, n *node, err error) (reported bool) {
	var created bool
	s.lock.Do(func() {
		s.nodes.FailWrite(n, errnoOf(err))
		reported = n.Open != nil && n.Open.save != nil
		created = n.Open.isNewLocked()
	})
	if created {
		return s.removeNewFile(c, n, err)
	}
	s.fail(c, n, err)
	return reported
}

// fail discards a node's save, if it has one, for that error.
func (s *saver) fail(c caller, n *node, err error) {
	switch {
	case s.pending(n) == nil:
	case errors.Is(err, syscall.EINTR):
		s.lockAndDiscard(c, n, syscall.EIO, "the writer was killed")
	default:
		s.lockAndDiscard(c, n, errnoOf(err), causeOf(err))
	}
}

// closedByKill reports whether a save is being closed by a process that is dying of a signal.
func (s *saver) closedByKill(c caller, n *node) bool {
	if s.pending(n) == nil {
		return false
	}
	signal := c.thread.KilledBy()
	if signal == 0 {
		return false
	}
	process, verdict := c.thread.Process(), atomicsave.Wait
	s.lock.Do(func() {
		s.saves.update(n, func(save *atomicsave.Save) { verdict = save.ClosedByKill(process) })
	})
	if verdict == atomicsave.Discard {
		s.lockAndDiscard(c, n, syscall.EIO, killedBy(signal))
	}
	return true
}

// closed is the close of one descriptor of a handle. It may publish the handle's save.
func (s *saver) closed(c caller, h *handle) (err error) {
	n := h.node
	var save *atomicsave.Save
	var file proc.File
	s.lock.Do(func() {
		save = pendingSaveLocked(n)
		if save == nil {
			err = n.Open.save.Failure()
			return
		}
		file = proc.File{
			Mount: s.config.Number, Name: n.Dentry().Name,
			Inode: s.inodeNumberLocked(n), OldInode: save.OldInode, OldIsOpen: s.oldFileHasWriterLocked(n),
		}
	})
	if save == nil || c.thread.CanWrite(file) {
		return err
	}
	process := c.thread.Process()
	return s.withNameLock(c, n, func() error {
		verdict := atomicsave.Wait
		s.lock.Do(func() {
			s.saves.update(n, func(save *atomicsave.Save) { verdict = save.ClosedBy(process, len(n.Open.writers) == 1) })
		})
		if verdict == atomicsave.Publish {
			return s.publish(c, n)
		}
		return nil
	})
}

// oldFileHasWriterLocked reports whether a file that had a node's name before it is still open for writing.
func (s *saver) oldFileHasWriterLocked(n *node) bool {
	for h := range s.files.handles.writers {
		if h.node != n && h.node.Dentry() == n.Dentry() {
			return true
		}
	}
	return false
}

// released comes before a writer's handle is closed. The caller holds the name lock.
func (s *saver) released(c caller, n *node) {
	verdict := atomicsave.Wait
	s.lock.Do(func() {
		if save := pendingSaveLocked(n); save != nil && len(n.Open.writers) == 1 {
			verdict = save.Released()
		}
	})
	s.carryOut(c, n, verdict, "the last process that had it open was killed")
}

// carryOut publishes a save, or discards it for that cause. The caller holds the name lock.
func (s *saver) carryOut(c caller, n *node, verdict atomicsave.Verdict, cause string) {
	switch verdict {
	case atomicsave.Publish:
		_ = s.publish(c, n) // It has told the log.
	case atomicsave.Discard:
		s.discard(c, n, syscall.EIO, cause)
	}
}

// mountEnded decides the saves that are still pending.
func (s *saver) mountEnded(unmounted bool) {
	var work []func()
	s.lock.Do(func() {
		for n, save := range s.saves.pending() {
			c, verdict := callerAs(n.Open.as), save.MountEnded(unmounted)
			work = append(work, func() {
				_ = s.withNameLock(c, n, func() error {
					s.carryOut(c, n, verdict, "the mount ended while the file was open")
					return nil
				})
			})
		}
	})
	s.waitAtMost(endPatience, func() {
		for _, decide := range work {
			decide()
		}
	})
}

// jobSignalled marks the saves that a signal may be cutting short.
func (s *saver) jobSignalled() {
	s.lock.Do(func() {
		for n := range s.saves.pending() {
			s.saves.update(n, func(save *atomicsave.Save) { save.Interrupted = true })
		}
		s.backups.all.Signalled()
	})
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

func killedBy(signal unix.Signal) string {
	return "the writer was killed by " + unix.SignalName(signal)
}
