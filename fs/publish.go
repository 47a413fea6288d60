package fs

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/atomicsave"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/internal/origin"
)

// lockProbeLimit is how long a save waits to hear of locks. A broken lock service must not hang it.
const lockProbeLimit = 2 * time.Second

var (
	errTorn        = errors.New("a write was lost when the server was killed")
	errOtherWriter = errors.New("another program wrote to the same name meanwhile, and the two files cannot be merged. " +
		"Writers that share a file should all open it without O_TRUNC")
	errNotSynced    = errors.New("the file cannot be opened to be synced")
	errSharerFailed = errors.New("another mount was saving the same name, and its save failed")
)

// publication is a save as it stood when publishing began.
type publication struct {
	save    atomicsave.Save
	node    *node
	at      dentry
	temp    tempFile
	mode    uint32
	writers []*handle
	forLock bool // the handles must end up on the file that others are locking

	hasTempName bool // looked up only before a copy
}

// publish puts a node's save, if it has one, in its place, or else discards it. From then on the file
// is written in place. The caller holds the name lock.
func (s *saver) publish(c caller, n *node) error { return s.end(c, n, false) }

// publishNow is publish for a call whose program hears of a failure.
func (s *saver) publishNow(c caller, n *node) error { return s.told(n, s.publish(c, n)) }

// beforeLock ends a node's save, since a lock on its temporary file would exclude nobody.
func (s *saver) beforeLock(c caller, n *node) error {
	var err error
	if s.pending(n) != nil {
		err = s.withNameLock(c, n, func() error { return s.end(c, n, true) })
	}
	s.lock.Do(func() {
		if err == nil && n.Open != nil {
			err = n.Open.save.Failure()
		}
	})
	return s.told(n, err)
}

func (s *saver) end(c caller, n *node, forLock bool) error {
	var p publication
	s.lock.Do(func() {
		if save := pendingSaveLocked(n); save != nil {
			p = publication{
				save: *save, node: n, at: n.Dentry(), temp: tempFileLocked(n, save), mode: uint32(n.Attr().Mode) & 0o777,
				writers: openedWritersLocked(n), forLock: forLock,
			}
			save.MayBeRenamed = true
			c.As = n.Open.as
		}
	})
	if p.node == nil {
		return nil
	}
	// A close whose caller or server was dying may have left its rename running. Finding that out
	// takes two more calls to the origin, so a first try does without.
	c.Repeat = c.Repeat || p.save.MayBeRenamed
	err := s.place(c, p)
	switch {
	case err == nil:
		s.temps.removePartial(c, p.at, &p.save)
	case errors.Is(err, syscall.EINTR): // What a dying closer wrote is whole, so RELEASE tries again.
	default:
		s.discard(c, n, err, causeOf(err))
	}
	return err
}

// place gives a save's bytes their name: by a rename if that loses nothing, and else by a copy.
func (s *saver) place(c caller, p publication) error {
	if p.save.State() == atomicsave.Torn {
		return errTorn
	}
	if err := s.syncWriters(c, p.writers); err != nil {
		return err
	}
	// This spares a new file the look at its name. Whatever the error is, the long way meets it too.
	if !p.save.Replaces() && !p.save.Emptied && !c.Repeat {
		err := s.temps.rename(c, p.temp, p.at, unix.RENAME_NOREPLACE)
		if err == nil {
			s.lock.Do(func() { s.publishedLocked(p) })
		}
		if err == nil || errors.Is(err, syscall.EINTR) {
			return err
		}
	}
	for mayRename := !p.save.Emptied; ; mayRename = false {
		now, locked, err := s.inspect(c, p.at)
		if err != nil {
			return err
		}
		if now.Ino == p.temp.ino { // An earlier try has published it, or another writer has.
			s.lock.Do(func() { s.publishedLocked(p) })
			return nil
		}
		isShared := now.IsRegular() && (p.forLock || locked || p.save.MergeWith(now, p.forLock) != atomicsave.Replace)
		if isShared || !mayRename {
			return s.placeWithoutRename(c, p, now)
		}
		if done, err := s.replace(c, p, now); done {
			return err
		}
	}
}

// placeWithoutRename copies a save into the file at its name, unless another node has published it and
// has renamed or removed it since. It must not come back then.
func (s *saver) placeWithoutRename(c caller, p publication, now origin.Attr) error {
	p.hasTempName = s.leadsTo(c, p.temp.at, p.temp.ino)
	removed := p.save.Replaces() && !now.IsRegular()
	if !p.hasTempName && (removed || s.hasOrdinaryName(c, p)) {
		s.lock.Do(func() {
			s.publishedLocked(p)
			s.invalidateLocked(p.node)
		})
		return nil
	}
	s.reportInPlace(p.node, "it is locked, another program has written to it, or the origin cannot rename it")
	return s.copyIntoPlace(c, p, now)
}

func (s *saver) leadsTo(c caller, at dentry, ino uint64) bool {
	attr, err := s.paths.stat(c, at)
	return err == nil && attr.Ino == ino
}

// hasOrdinaryName reports whether a save's file, which has lost its temporary name, has one that a program gave it.
func (s *saver) hasOrdinaryName(c caller, p publication) bool {
	own, err := s.origin.Stat(c.Caller, origin.Target{File: p.writers[0].origin})
	if err != nil || own.Ino != p.temp.ino || own.Nlink == 0 || p.writers[0].origin.IsKeptOnlyWhileOpen(c.Caller) {
		return false
	}
	return !s.leadsTo(c, p.at.Beside(atomicsave.PartialName(p.at.Name)), own.Ino) && !s.leadsTo(c, backupOf(p.at), own.Ino)
}

// inspect returns the file that has a name on the origin, or zero, and whether anyone has it locked.
func (s *saver) inspect(c caller, at dentry) (attr origin.Attr, locked bool, err error) {
	opened, err := s.paths.open(c, at, unix.O_RDONLY, origin.Mode{})
	if errors.Is(err, syscall.EINTR) || errors.Is(err, origin.ErrMoved) {
		return attr, false, err
	}
	if err != nil && !errors.Is(err, syscall.ENOENT) { // It may be unreadable, or a symbolic link.
		attr, err = s.paths.stat(c, at)
	}
	if errors.Is(err, syscall.ENOENT) {
		return origin.Attr{}, false, nil
	}
	if opened.File == nil {
		return attr, false, err
	}
	defer opened.File.Close()
	return opened.Attr, s.isLocked(c, opened.File), nil
}

func (s *saver) isLocked(c caller, file *origin.File) bool {
	var found atomic.Bool
	if s.policy.OriginLocks {
		s.waitAtMost(lockProbeLimit, func() { found.Store(file.IsLocked(c.Caller)) })
	}
	return found.Load()
}

// replace renames a save over the old file. It is not done if the save has to be copied instead.
func (s *saver) replace(c caller, p publication, old origin.Attr) (done bool, err error) {
	if old.IsRegular() && !p.save.BackedUp {
		p.save.BackedUp = s.backups.make(c, p.at, old, &p.save)
		s.lock.Do(func() { s.saves.update(p.node, func(save *atomicsave.Save) { save.BackedUp = p.save.BackedUp }) })
	}
	err = s.temps.rename(c, p.temp, p.at, 0)
	lostItsName := errors.Is(err, syscall.ENOENT)
	if lostItsName && s.leadsTo(c, p.at, p.temp.ino) { // Another writer was quicker.
		err = nil
	}
	if err == nil {
		s.lock.Do(func() { s.publishedLocked(p) })
	}
	if err == nil || errors.Is(err, syscall.EINTR) {
		return true, err
	}
	if p.save.BackedUp {
		s.backups.undo(p.at)
		s.lock.Do(func() { s.saves.update(p.node, func(save *atomicsave.Save) { save.BackedUp = false }) })
	}
	refused, forGood := refusesRename(err)
	if forGood {
		s.cannotRename.Store(true)
	}
	if lostItsName && p.save.Interrupted { // The signal that killed the other writer may have cut this one short.
		return true, errSharerFailed
	}
	return !lostItsName && !refused, err
}

// publishedLocked books that a save's node has become the file at its name.
func (s *saver) publishedLocked(p publication) {
	n := p.node
	if save := pendingSaveLocked(n); save != nil {
		s.backups.publishedLocked(p.at, save)
	}
	s.endLocked(n)
	s.nodes.MarkChanged(n)
	if rival := p.at.Child(); rival != nil && rival != n && pendingSaveLocked(rival) == nil {
		s.nodes.Retire(rival)
		s.dropNameLocked(p.at, invalidate.Briefly)
	}
	s.counts.clearLossLocked(p.at)
	s.neighbours.nameChangedLocked(p.at)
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
		s.lock.After(func() { s.config.Keeper.ForgetSave(save.NoteKey) })
	}
}

// lockAndDiscard is discard for a caller that does not hold the name lock.
func (s *saver) lockAndDiscard(c caller, n *node, failure error, cause string) {
	err := s.withNameLock(c, n, func() error {
		s.discard(c, n, failure, cause)
		return nil
	})
	if err != nil { // Even a caller that cannot wait for the lock must not leave the save to be published.
		s.discard(c, n, failure, cause)
	}
}

// discard ends a save, so that its name leads to the old file again. Its handles get the failure's errno.
// It counts as a loss that no program has heard of, until [saver.told] says otherwise.
func (s *saver) discard(c caller, n *node, failure error, cause string) {
	s.files.pinSource(c.allowStale(true), n)
	var temp tempFile
	var at dentry
	var keepsOld, keepsBytes bool
	hasBytes := s.hasBytes(n)
	s.lock.Do(func() {
		s.saves.update(n, func(save *atomicsave.Save) {
			at, temp = n.Dentry(), tempFileLocked(n, save)
			c.As = n.Open.as
			keepsOld = save.Replaces() && !save.Emptied
			keepsBytes = hasBytes && (save.IsOnlyCopy(errnoOf(failure)) || errors.Is(failure, errOtherWriter))
			save.Fail(errnoOf(failure))
		})
		if at.Parent == nil {
			return
		}
		s.counts.noteLossLocked(at)
		s.nodes.MarkNamesChanged(at.Parent)
		s.dropNameLocked(at, invalidate.Briefly) // The next lookup has to ask the origin.
		s.nodes.Set(n, inode.Removed)
		s.nodes.Retire(n)
		s.lock.Wake()
	})
	switch {
	case at.Parent == nil:
	case keepsBytes:
		s.counts.reportFailedSave(s.pathOf(at), cause, keepsOld, s.pathOf(at.Beside(atomicsave.PartialName(at.Name))))
		s.temps.keep(c.As, temp)
	default:
		s.counts.reportFailedSave(s.pathOf(at), cause, keepsOld, "")
		s.temps.remove(c.As, temp)
	}
}

// hasBytes reports whether a save's file has any. Another mount may have written them.
func (s *saver) hasBytes(n *node) (has bool) {
	var file *origin.File
	var c caller
	s.lock.Do(func() {
		if save := pendingSaveLocked(n); save != nil {
			has = save.Size() > 0
			file, c = n.Open.descriptorLocked(), callerAs(n.Open.as).allowStale(true)
		}
	})
	if has || file == nil {
		return has
	}
	attr, err := s.origin.Stat(c.Caller, origin.Target{File: file})
	return err == nil && attr.Size > 0
}

// checkSource comes before a file gets an --atomic name by a rename or a link. Programs such as
// safetensors do that before they close the file, and then ignore what close says. So the file is
// synced first, and refused if a write to it has failed. The caller holds the name lock.
func (s *saver) checkSource(c caller, n *node, to dentry) error {
	if n == nil || !s.patterns.Match(to.Name) {
		return nil
	}
	err := s.syncSource(c, n)
	if errors.Is(err, syscall.EINTR) || errors.Is(err, errNotSynced) { // Nothing is lost, so a later try may succeed.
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
		s.counts.reportFailedSave(path, cause, replaces, "")
	}
	return s.told(n, err)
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
	if errors.Is(err, syscall.EACCES) {
		err = s.paths.withNode(c, n, func(path origin.Path) (err error) {
			opened, err = s.origin.Open(c.Caller, origin.Target{Path: path}, unix.O_WRONLY, origin.Mode{})
			return err
		})
	}
	// Its close has succeeded, which has to do if its mode allows no open. The rename finds out if it is gone.
	if errors.Is(err, syscall.EACCES) || origin.Missing(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNotSynced, err)
	}
	defer opened.File.Close()
	return opened.File.SyncWrites(c.Caller, false)
}
