package fs

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/atomicsave"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/internal/origin"
)

var (
	errTorn       = errors.New("a write was lost when the server was killed")
	errOverlapped = errors.New("it has gaps, and another mount was saving the same name. " +
		"Ranks that share a file must open it without O_TRUNC")
)

// publish puts a node's save, if it has one, in its place, or else discards it. The caller holds the name lock.
func (s *saver) publish(c caller, n *node) error {
	var p publication
	s.lock.Do(func() {
		if save := pendingSaveLocked(n); save != nil {
			p = publication{save: *save, node: n, at: n.Dentry(), ino: n.Attr().Ino, writers: openedWritersLocked(n)}
			save.MayBeRenamed = true
		}
	})
	if p.node == nil {
		return nil
	}
	// A close whose caller or server was dying may have left its rename running. Finding that out
	// takes two more calls to the origin, so a first try does without.
	c.Repeat = c.Repeat || p.save.MayBeRenamed
	if err := s.replace(c, p); err != nil {
		if !errors.Is(err, syscall.EINTR) { // What a dying closer wrote is whole, so RELEASE tries again.
			s.discard(c, n, errnoOf(err), causeOf(err))
		}
		return err
	}
	s.lock.Do(func() {
		if save := pendingSaveLocked(n); save != nil && save.Interrupted {
			s.backups.keepLocked(p.at)
		}
		s.endLocked(n)
		s.nodes.MarkChanged(n)
		s.nodes.Clear(n, inode.Unsynced)
		if rival := p.at.Child(); rival != nil && rival != n && pendingSaveLocked(rival) == nil {
			s.nodes.Retire(rival)
			s.dropNameLocked(p.at, invalidate.Briefly)
		}
		s.neighbours.nameChangedLocked(p.at)
	})
	return nil
}

// publication is a save as it stood when publishing began.
type publication struct {
	save    atomicsave.Save
	node    *node
	at      dentry
	ino     uint64
	writers []*handle
}

// replace syncs a save's temporary file, and renames it into place.
func (s *saver) replace(c caller, p publication) error {
	if p.save.State() == atomicsave.Torn {
		return errTorn
	}
	if err := s.syncWriters(c, p.writers); err != nil {
		return err
	}
	if p.save.MayBeOnePart() {
		if err := s.temps.failIfOverlapped(c, p.at, &p.save, p.ino); err != nil {
			return err
		}
	}
	if p.save.Replaces && !p.save.BackedUp {
		made := s.backups.make(c, p.at)
		s.lock.Do(func() { s.saves.update(p.node, func(save *atomicsave.Save) { save.BackedUp = made }) })
	}
	err := s.temps.rename(c, p.at.Beside(p.save.TempName), p.at, p.ino, p.save.MayBeOnePart())
	if err != nil && !errors.Is(err, syscall.EINTR) {
		s.backups.removeOf(p.at)
	}
	return err
}

// openedWritersLocked returns a node's writers, without those that are still being opened.
func openedWritersLocked(n *node) []*handle {
	if n.Open == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(n.Open.writers), func(h *handle) bool { return h.origin == nil })
}

func (s *saver) syncWriters(c caller, writers []*handle) error {
	for _, h := range writers {
		if err := s.files.confirm(c, h, syncAll); err != nil {
			return err
		}
	}
	return nil
}

// endLocked makes a node with a pending save an ordinary one.
func (s *saver) endLocked(n *node) {
	if save := pendingSaveLocked(n); save != nil {
		s.saves.end(n)
		s.lock.After(func() { s.config.Keeper.ForgetSave(save.TempName) })
	}
}

// lockAndDiscard is discard for a caller that does not hold the name lock.
func (s *saver) lockAndDiscard(c caller, n *node, errno syscall.Errno, cause string) {
	err := s.withNameLock(c, n, func() error {
		s.discard(c, n, errno, cause)
		return nil
	})
	if err != nil { // Even a caller that cannot wait for the lock must not leave the save to be published.
		s.discard(c, n, errno, cause)
	}
}

// discard ends a save, so that its name leads to the old file again. Its handles get errno.
func (s *saver) discard(c caller, n *node, errno syscall.Errno, cause string) {
	s.files.pinSource(c.allowStale(true), n)
	path := s.paths.describe(n)
	var temp dentry
	var replaces bool
	s.lock.Do(func() {
		s.saves.update(n, func(save *atomicsave.Save) {
			temp, replaces = n.Dentry().Beside(save.TempName), save.Replaces
			save.Fail(errno)
		})
		if temp.Parent != nil {
			s.nodes.MarkNamesChanged(temp.Parent)
			s.withdrawLocked(n)
		}
	})
	if temp.Parent != nil {
		s.counts.reportDiscardedSave(path, cause, replaces)
		s.temps.remove(c.As, temp)
	}
}

// withdrawLocked takes a failed file's node off its name, so that the next lookup asks the origin.
func (s *saver) withdrawLocked(n *node) {
	s.dropNameLocked(n.Dentry(), invalidate.Briefly)
	s.nodes.Set(n, inode.Removed)
	s.nodes.Retire(n)
}

// removeNewFile removes a file with an --atomic name that was made without a save, after a write to
// it has failed. Its handles get the error from then on, as a discarded save's do.
func (s *saver) removeNewFile(c caller, n *node, cause error) (removed bool) {
	c = callerAs(c.As) // The writer may be dying.
	path := s.paths.describe(n)
	_ = s.withNameLock(c.allowStale(true), n, func() error {
		var at dentry
		var attr origin.Attr
		var named bool
		s.lock.Do(func() { at, attr, named = n.Dentry(), n.Attr(), n.Is(inode.Named) })
		if !named || !s.patterns.Match(at.Name) {
			return nil
		}
		s.files.pinSource(c.allowStale(true), n)
		s.lock.Do(func() {
			if n.Open != nil {
				s.saves.begin(n, atomicsave.Failed(errnoOf(cause)))
			}
		})
		s.temps.closes.cleanUp(func() {
			if there, err := s.paths.stat(c, at); err == nil && there.SameFile(attr) {
				_ = s.paths.remove(c, at)
			}
			s.lock.Do(func() {
				s.withdrawLocked(n)
				s.neighbours.nameChangedLocked(at)
			})
		})
		removed = true
		return nil
	})
	if removed {
		s.counts.reportDiscardedSave(path, causeOf(cause), false)
	}
	return removed
}

// checkSource comes before a file gets an --atomic name by a rename or a link. Programs such as
// safetensors do that before they close the file, and then ignore what close says. So the file is
// synced first, and refused if a write to it has failed. The caller holds the name lock.
func (s *saver) checkSource(c caller, n *node, to dentry) error {
	if n == nil || !s.patterns.Match(to.Name) {
		return nil
	}
	err := s.syncSource(c, n)
	if errors.Is(err, syscall.EINTR) {
		return err
	}
	var replaces bool
	var path string
	s.lock.Do(func() {
		if err != nil {
			s.nodes.FailWrite(n, errnoOf(err))
		}
		err = n.WriteFailure()
		replaces = to.Child() != nil
		path, _ = to.Path(s.paths.prefix)
	})
	if err != nil {
		cause := fmt.Sprintf("a write to %q, which was to take its name, failed: %s", s.paths.describe(n), causeOf(err))
		s.counts.reportDiscardedSave(path, cause, replaces)
	}
	return err
}

// syncSource syncs what has been written to a file through this mount, whether or not it is still open.
func (s *saver) syncSource(c caller, n *node) error {
	var writers []*handle
	var unsynced bool
	s.lock.Do(func() {
		writers = openedWritersLocked(n)
		unsynced = n.Is(inode.Unsynced)
	})
	if mayBeMapped := slices.ContainsFunc(writers, (*handle).reads); mayBeMapped {
		s.kernel.Pages(n.ID(), invalidate.Fully) // This makes the kernel write the mapping's dirty pages.
	}
	if len(writers) > 0 || !unsynced {
		return s.syncWriters(c, writers)
	}
	// The file is closed, but Lustre's close writes nothing back, so it is opened again to be synced.
	var opened origin.Opened
	err := s.paths.withNode(c, n, func(path origin.Path) (err error) {
		opened, err = s.origin.Open(c.Caller, origin.Target{Path: path}, unix.O_RDONLY, origin.Mode{})
		return err
	})
	if err != nil { // It may be unreadable, and the rename will find out if it is gone.
		return nil
	}
	defer opened.File.Close()
	return opened.File.Sync(c.Caller, false)
}
