package fs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/atomicsave"
	"stagefs/fs/internal/inode"
	"stagefs/internal/base/proc"
	"stagefs/internal/origin"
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

	cannotRename atomic.Bool // the origin has said so, and no save is begun any more
}

func (s *saver) pending(n *node) (save *atomicsave.Save) {
	s.lock.Do(func() { save = pendingSaveLocked(n) })
	return save
}

// tempFileOf returns the temporary file of a node's pending save, if it has one.
func (s *saver) tempFileOf(n *node) (temp tempFile, saving bool) {
	s.lock.Do(func() {
		if save := pendingSaveLocked(n); save != nil {
			temp, saving = tempFileLocked(n, save), true
		}
	})
	return temp, saving
}

// wasTakenOver reports whether a node has a save that another mount has ended.
func (s *saver) wasTakenOver(c caller, n *node) bool {
	temp, saving := s.tempFileOf(n)
	return saving && !s.leadsTo(c, temp.at, temp.ino)
}

// beginResize comes before a truncation, which a save takes as a write: it fails if the save has,
// and it never overlaps the copy of a save into place. end follows a success.
func (s *saver) beginResize(c caller, n *node) (end func(), err error) {
	var failure error
	var writer *handle
	err = s.await(c, func() bool {
		f := n.Open
		if f == nil || f.save == nil || len(f.writers) == 0 {
			return true
		}
		if f.save.Copying {
			return false
		}
		failure = f.save.Failure()
		if failure == nil {
			writer = f.writers[0]
			writer.writing++
		}
		return true
	})
	end = func() {
		if writer == nil {
			return
		}
		s.lock.Do(func() {
			writer.writing--
			s.lock.Wake()
		})
	}
	return end, s.told(n, cmp.Or(err, failure))
}

// wrote books who has written to a node, in case it is a save.
func (s *saver) wrote(c caller, n *node) {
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
			s.writerKilled(c, n, signal)
			return
		}
	} else if !knownThread {
		process = c.thread.Process()
	}
	s.lock.Do(func() {
		s.saves.update(n, func(save *atomicsave.Save) { save.WrittenBy(c.thread, process) })
	})
}

// writerKilled discards a save. Whoever started the writer hears of the kill, but another opener does not.
func (s *saver) writerKilled(c caller, n *node, signal unix.Signal) {
	s.lockAndDiscard(c, n, syscall.EIO, "the writer was killed by "+unix.SignalName(signal))
	s.lock.Do(func() {
		if n.Open == nil || len(n.Open.writers) <= 1 {
			s.counts.clearLossLocked(n.Dentry())
		}
	})
}

// told is for the error, if any, of a call whose result programs check, as they do not that of close.
func (s *saver) told(n *node, err error) error {
	if err != nil {
		s.lock.Do(func() { s.counts.clearLossLocked(n.Dentry()) })
	}
	return err
}

// confirm is the handles' confirm, for a caller that does not hold the name lock. It books a failure.
func (s *saver) confirm(c caller, h *handle, level assurance) error {
	var wroteInPlace bool
	var err error
	s.lock.Do(func() {
		if n := h.node; n.Open != nil {
			err = n.Open.save.Failure()
			wroteInPlace = h.unflushed && n.Open.save == nil && !n.Is(inode.Removed) && s.patterns.Match(n.Dentry().Name)
		}
	})
	if err != nil {
		return err
	}
	err = s.files.confirm(c, h, level)
	if err == nil && wroteInPlace && s.wasReplacedUnder(c, h) {
		err = errReplaced
	}
	if errors.Is(err, syscall.EINTR) { // The writes may be whole, and RELEASE asks again.
		s.fail(c, h.node, err)
	} else if err != nil {
		s.writeLost(c, h.node, err)
	}
	return err
}

var errReplaced = fmt.Errorf("another node replaced the file while it was open for writing: %w", syscall.ESTALE)

// wasReplacedUnder reports whether a handle has written to a file after another node took its last
// name. That node's save cannot see this descriptor, and would on the origin have truncated its file.
func (s *saver) wasReplacedUnder(c caller, h *handle) bool {
	var at dentry
	var known origin.Attr
	s.lock.Do(func() { at, known = h.node.Dentry(), h.node.Attr() })
	c = c.allowStale(true)
	now, err := s.paths.stat(c, at)
	if err != nil || now.SameFile(known) {
		return false
	}
	own, err := s.origin.Stat(c.Caller, origin.Target{File: h.origin})
	if err != nil || !own.SameFile(known) {
		return err == nil || origin.Missing(err) || errors.Is(err, syscall.ESTALE)
	}
	// Of two programs that each write the whole file, one may win.
	overwritten := h.flags&(unix.O_TRUNC|unix.O_APPEND) == unix.O_TRUNC && own.Size <= now.Size
	if own.Mtime < now.Mtime || overwritten {
		return false
	}
	if own.Nlink != 1 {
		return own.Nlink == 0
	}
	backup, err := s.paths.stat(c, backupOf(at))
	return err == nil && backup.SameFile(own)
}

// synced follows a good fsync. The program now counts on its bytes, so they get their name unless
// that would cost an older version.
func (s *saver) synced(c caller, n *node) error {
	var isNew bool
	s.lock.Do(func() {
		s.saves.update(n, func(save *atomicsave.Save) {
			isNew = !save.HasOlderVersion()
			if !save.Synced {
				save.Synced = true
				s.temps.noteLocked(n, save)
			}
		})
	})
	if !isNew {
		return nil
	}
	return s.withNameLock(c, n, func() error { return s.publish(c, n) })
}

// writeLost is writeFailed for an error that came after the write had returned.
func (s *saver) writeLost(c caller, n *node, err error) {
	if isOutOfSpace(err) {
		s.backups.makeRoom()
	}
	var isSave bool
	s.lock.Do(func() {
		isSave = n.Open != nil && n.Open.save != nil
		if !isSave && !n.Is(inode.WriteFailed|inode.Removed) {
			s.counts.noteLossLocked(n.Dentry())
		}
	})
	s.writeFailed(c, n, err)
	if !isSave {
		s.counts.reportLostWrite(s.paths.describe(n), causeOf(err))
	}
}

// writeFailed keeps a file with a hole in it from passing for a checkpoint.
func (s *saver) writeFailed(c caller, n *node, err error) {
	s.lock.Do(func() { s.nodes.FailWrite(n, errnoOf(err)) })
	if s.pending(n) != nil && !errors.Is(err, syscall.EINTR) {
		s.lockAndDiscard(c, n, err, causeOf(err))
	} else {
		s.fail(c, n, err)
	}
}

// fail discards a node's save, if it has one, for an error that its program is about to get.
func (s *saver) fail(c caller, n *node, err error) {
	if s.pending(n) == nil {
		return
	}
	if errors.Is(err, syscall.EINTR) {
		s.lockAndDiscard(c, n, syscall.EIO, "the writer was killed")
	} else {
		s.lockAndDiscard(c, n, err, causeOf(err))
	}
	_ = s.told(n, err)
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
		s.writerKilled(c, n, signal)
	}
	return true
}

// closed is the close of one descriptor of a handle. It may publish the handle's save.
func (s *saver) closed(c caller, h *handle) (err error) {
	n := h.node
	var holders []proc.Thread
	var file proc.File
	var onlyHandle bool
	s.lock.Do(func() {
		save := pendingSaveLocked(n)
		if save == nil {
			err = n.Open.save.Failure()
			return
		}
		holders = save.Processes()
		onlyHandle = len(n.Open.writers) == 1
		file = proc.File{
			Mount: s.config.Number, Name: n.Dentry().Name,
			Inode: s.inodeNumberLocked(n), OldInode: save.OldInode, OldIsOpen: s.oldFileHasWriterLocked(n),
		}
	})
	if holders == nil {
		return err
	}
	// /proc does not show which open a descriptor comes from, so with two opens any close may be a last one.
	closerHolds := c.thread.CanWrite(file)
	if closerHolds && onlyHandle {
		return nil
	}
	process := c.thread.Process()
	return s.withNameLock(c, n, func() error {
		verdict := atomicsave.Wait
		s.lock.Do(func() {
			err = n.Open.save.Failure()
			onlyHandle = len(n.Open.writers) == 1
			s.saves.update(n, func(save *atomicsave.Save) { verdict = save.ClosedBy(process, onlyHandle) })
		})
		if err != nil {
			return err
		}
		if verdict != atomicsave.Publish && (closerHolds || isHeldBesides(process, holders, file)) {
			return nil
		}
		err = s.publish(c, n)
		if err == nil && onlyHandle {
			s.lock.Do(func() { s.files.handles.update(h, func() { h.leftOver = true }) })
		}
		return err
	})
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

// jobSignalled marks the saves that a signal at that time may have cut short.
func (s *saver) jobSignalled(at time.Time) {
	s.lock.Do(func() {
		for n := range s.saves.pending() {
			s.saves.update(n, func(save *atomicsave.Save) { save.Signalled(at) })
		}
	})
	s.backups.judge(func(backup atomicsave.Backup) atomicsave.Fate { return backup.AfterSignal(at) })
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
