package save

import (
	"errors"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/publish"
	"stagefs/internal/sys/await"
)

var (
	errTorn        = errors.New("a write was lost when the server was killed")
	errOtherWriter = errors.New("another program wrote to the same name meanwhile, and the two files cannot be merged. " +
		"Writers that share a file should all open it without O_TRUNC")
	errNotSynced    = errors.New("the file cannot be opened to be synced")
	errDiscarded    = errors.New("another call gave the save up meanwhile")
	errNoWriter     = errors.New("it has to be copied into place, and its last writer has been closed")
	errPostponed    = errors.New("it cannot be merged yet, and still has other writers")
	errSharerFailed = errors.New("another mount was saving the same name, and its save failed")
)

// occasion is why a save is being ended.
type occasion uint8

const (
	// forName is for a save that has to have its name now, or fail.
	forName occasion = iota
	// forLock also needs the handles to end up on the file that others are locking.
	forLock
	// forTruncation comes before an open that empties the file, so no bytes of it can conflict.
	forTruncation
	// forEarlyClose is a close while the file has other writers. They may be halfway through
	// writing it anew, so a conflict is left for the last of them to judge.
	forEarlyClose
)

// publication is a save as it stood when publishing began.
type publication struct {
	save     Save
	node     *inode.Node
	at       inode.Dentry
	temp     tempFile
	mode     uint32
	writers  []*openfile.Handle
	occasion occasion

	mayRename   bool // no rename of it has failed, and no copy of it has begun
	hasTempName bool // looked up only before a copy
}

// publish puts a node's save, if it has one, in its place, or else discards it. From then on the file
// is written in place. The caller holds the name lock.
func (s *Table) publish(c request.Caller, n *inode.Node) error { return s.end(c, n, forName) }

// PublishNow is publish for a call whose program hears of a failure.
func (s *Table) PublishNow(c request.Caller, n *inode.Node) error { return s.Told(n, s.publish(c, n)) }

// BeforeLock ends a node's save, since a lock on its temporary file would exclude nobody.
func (s *Table) BeforeLock(c request.Caller, n *inode.Node) error {
	var err error
	if s.pending(n) != nil {
		err = s.paths.WithNameLock(c, n, func() error { return s.end(c, n, forLock) })
	}
	s.lock.Do(func() {
		if err == nil {
			err = s.files.FailureLocked(n)
		}
	})
	return s.Told(n, err)
}

func (s *Table) end(c request.Caller, n *inode.Node, why occasion) error {
	var p publication
	s.lock.Do(func() {
		if save := s.saves.of(n); save != nil {
			p = publication{
				save: *save, node: n, at: n.Dentry(), temp: tempFileLocked(n, save), mode: uint32(n.Attr().Mode) & 0o777,
				writers: s.files.OpenedWritersLocked(n), occasion: why,
			}
			save.mayBeRenamed = true
			c.As = save.as
		}
	})
	if p.node == nil {
		return nil
	}
	// A close whose caller or server was dying may have left its rename running. Finding that out
	// takes two more calls to the origin, so a first try does without.
	c.Repeat = c.Repeat || p.save.mayBeRenamed
	err := s.place(c, p)
	switch {
	case err == nil:
		s.temps.removePartial(c, p.at, &p.save)
	case errors.Is(err, syscall.EINTR): // What a dying closer wrote is whole, so RELEASE tries again.
	case errors.Is(err, errOtherWriter) && why == forEarlyClose:
		return errPostponed
	default:
		s.discard(c, n, err, causeOf(err))
	}
	return err
}

// place gives a save's bytes their name: by a rename if that loses nothing, and else by a copy.
func (s *Table) place(c request.Caller, p publication) error {
	if p.save.state == torn {
		return errTorn
	}
	if err := s.syncWriters(c, p.writers); err != nil {
		return err
	}
	// This spares a new file the look at its name. Whatever the error is, the long way meets it too.
	if !p.save.replaces() && !p.save.emptied && !c.Repeat {
		err := s.temps.add(c, p.temp, p.at)
		if err == nil {
			s.lock.Do(func() { s.publishedLocked(p) })
		}
		if err == nil || errors.Is(err, syscall.EINTR) {
			return err
		}
	}
	for p.mayRename = !p.save.emptied; ; p.mayRename = false {
		now, locked, err := s.inspect(c, p.at)
		if err != nil {
			return err
		}
		if now.Ino == p.temp.ino { // An earlier try has published it, or another writer has.
			s.lock.Do(func() { s.publishedLocked(p) })
			return nil
		}
		isShared := now.IsRegular() && (locked || p.occasion == forLock || p.save.mergeWith(now, p.occasion) != mergeReplace)
		if isShared || !p.mayRename {
			return s.placeWithoutRename(c, p, now)
		}
		if done, err := s.replace(c, p, now); done {
			return err
		}
	}
}

// placeWithoutRename copies a save into the file at its name, unless another node has published it and
// has renamed or removed it since. It must not come back then.
func (s *Table) placeWithoutRename(c request.Caller, p publication, now origin.Attr) error {
	if len(p.writers) == 0 {
		return errNoWriter
	}
	p.hasTempName = s.leadsTo(c, p.temp.at, p.temp.ino)
	removed := p.save.replaces() && !now.IsRegular()
	if !p.hasTempName && (removed || s.hasOrdinaryName(c, p)) {
		s.lock.Do(func() {
			s.publishedLocked(p)
			s.invalidate.NodeLocked(p.node)
		})
		return nil
	}
	s.reportInPlace(p.node, "it is locked, another program has written to it, or the origin cannot rename it")
	return s.copyIntoPlace(c, p, now)
}

func (s *Table) leadsTo(c request.Caller, at inode.Dentry, ino uint64) bool {
	attr, err := s.paths.Stat(c, at)
	return err == nil && attr.Ino == ino
}

// hasOrdinaryName reports whether a save's file, which has lost its temporary name, has one that a program gave it.
func (s *Table) hasOrdinaryName(c request.Caller, p publication) bool {
	own, err := s.origin.Stat(c.Origin(), origin.Target{File: p.writers[0].Origin()})
	if err != nil || own.Ino != p.temp.ino || own.Nlink == 0 || p.writers[0].Origin().IsKeptOnlyWhileOpen(c.Origin()) {
		return false
	}
	return !s.leadsTo(c, p.at.Beside(publish.PartialName(p.at.Name)), own.Ino) && !s.leadsTo(c, backupOf(p.at), own.Ino)
}

// inspect returns the file that has a name on the origin, or zero, and whether anyone has it locked.
func (s *Table) inspect(c request.Caller, at inode.Dentry) (attr origin.Attr, locked bool, err error) {
	opened, err := s.paths.Open(c, at, unix.O_RDONLY, origin.Mode{})
	if errors.Is(err, syscall.EINTR) || errors.Is(err, origin.ErrMoved) {
		return attr, false, err
	}
	if err != nil && !errors.Is(err, syscall.ENOENT) { // It may be unreadable, or a symbolic link.
		attr, err = s.paths.Stat(c, at)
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

func (s *Table) isLocked(c request.Caller, file *origin.File) bool {
	var found atomic.Bool
	if s.policy.OriginLocks {
		await.AtMost(lockProbeLimit, func() { found.Store(file.IsLocked(c.Origin())) })
	}
	return found.Load()
}

// replace renames a save over the old file. It is not done if the save has to be copied instead.
func (s *Table) replace(c request.Caller, p publication, old origin.Attr) (done bool, err error) {
	if old.IsRegular() && !p.save.backedUp {
		p.save.backedUp = s.backups.make(c, p.at, old, &p.save)
		s.lock.Do(func() { s.saves.update(p.node, func(save *Save) { save.backedUp = p.save.backedUp }) })
	}
	err = s.temps.replace(c, p.temp, p.at)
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
	if p.save.backedUp {
		s.backups.undo(p.at)
		s.lock.Do(func() { s.saves.update(p.node, func(save *Save) { save.backedUp = false }) })
	}
	refused, forGood := publish.RefusesRename(err)
	if forGood {
		s.cannotRename.Store(true)
	}
	if lostItsName && p.save.interrupted { // The signal that killed the other writer may have cut this one short.
		return true, errSharerFailed
	}
	return !lostItsName && !refused, err
}

// publishedLocked books that a save's node has become the file at its name.
func (s *Table) publishedLocked(p publication) {
	n := p.node
	if save := s.saves.of(n); save != nil {
		s.backups.publishedLocked(p.at, save)
	}
	s.endLocked(n)
	s.nodes.MarkChanged(n)
	if rival := p.at.Child(); rival != nil && rival != n && s.saves.of(rival) == nil {
		s.nodes.Retire(rival)
		s.invalidate.NameLocked(p.at, device.Briefly)
	}
	s.counts.ClearLossLocked(p.at)
	s.NameChangedLocked(p.at)
}

func (s *Table) syncWriters(c request.Caller, writers []*openfile.Handle) error {
	for _, h := range writers {
		if err := s.files.Confirm(c, h, openfile.SyncAll); err != nil {
			return err
		}
	}
	return nil
}

// endLocked makes a node with a pending save an ordinary one.
func (s *Table) endLocked(n *inode.Node) {
	if save := s.saves.of(n); save != nil {
		s.saves.end(n)
		s.files.EndSaveLocked(n)
		s.lock.After(func() { s.keeper.ForgetSave(save.noteKey) })
	}
}
