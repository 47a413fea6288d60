package save

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/paths"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/publish"
	"stagefs/internal/sys/await"
)

// KeptFile is a saved file whose backup outlasts the job. The paths are absolute.
type KeptFile struct{ Path, Previous string }

// backups makes and removes the `.NAME.previous` files on the origin; see [backupRecord].
// Each holds a reference to its directory's node, and so follows that directory wherever it goes.
type backups struct {
	lock       *journal.Lock
	waiter     request.Waiter
	records    *journal.Log
	nodes      *inode.Table
	paths      *paths.Resolver
	invalidate *invalidate.Invalidator
	origin     *origin.Origin
	log        *slog.Logger
	patterns   publish.Patterns
	self       request.Caller
	wanted     bool // the job's outcome will be known, so saves get backups

	// The lock guards these.
	byName       map[inode.Key]*backupRecord // by the name of the file that was saved
	removing     map[inode.Key]bool
	jobSucceeded bool
}

func backupOf(at inode.Dentry) inode.Dentry { return at.Beside(publish.PreviousName(at.Name)) }

func (b *backups) dentryLocked(key inode.Key) inode.Dentry {
	return inode.Dentry{Parent: b.nodes.Get(key.Parent), Name: key.Name}
}

func (b *backups) putLocked(at inode.Dentry, backup backupRecord) {
	if b.byName[at.Key()] == nil {
		b.nodes.Reference(at.Parent)
	}
	b.byName[at.Key()] = &backup
	b.records.Record(journal.Backup, backup.fields)
}

func (b *backups) forgetLocked(key inode.Key) {
	if backup := b.byName[key]; backup != nil {
		delete(b.byName, key)
		b.nodes.Forget(key.Parent, 1)
		b.records.Record(journal.BackupGone, backup.fields)
	}
}

// takenOverLocked is for a name that a program has made, removed or replaced, which may have been a backup's.
func (b *backups) takenOverLocked(at inode.Dentry) {
	if target, isBackup := targetOfBackup(at.Name); isBackup && backupOf(at.Beside(target)) == at {
		b.forgetLocked(at.Beside(target).Key())
	}
}

// make gives the old file at a name a second one, before a save replaces it. If that fails, the
// save goes on without a backup.
func (b *backups) make(c request.Caller, at inode.Dentry, old origin.Attr, save *Save) (made bool) {
	var wanted bool
	err := b.waiter.Await(c, func() bool {
		wanted = b.wanted && !b.jobSucceeded
		return !b.removing[at.Key()]
	})
	if err != nil || !wanted {
		return false
	}
	backup := newBackup(at.Parent.ID(), at.Name, save)
	if old.Size > 0 {
		err = b.link(c, at)
	}
	if old.Size == 0 || errors.Is(err, syscall.EEXIST) { // An empty file is not worth keeping, but an earlier backup is.
		err = b.inherit(c, at, old, save, &backup)
	}
	if err == nil {
		b.lock.Do(func() { b.putLocked(at, backup) })
	} else if !origin.Missing(err) && !errors.Is(err, syscall.EINTR) {
		b.log.Warn("cannot keep the file that a save replaces, in case the job fails", "file", at.Name, "cause", err)
	}
	return err == nil
}

func (b *backups) link(c request.Caller, at inode.Dentry) error {
	return b.paths.WithDentry(c, at, func(file origin.Path) error {
		_, err := publisher(b.origin, c).KeepPrevious(file)
		return err
	})
}

// inherit is for a name that has a backup already, because its old file may have been cut short. That
// backup may be the last good checkpoint. So it gives way to the old file only if the job has resumed
// from that, and it is no shorter.
func (b *backups) inherit(c request.Caller, at inode.Dentry, old origin.Attr, save *Save, backup *backupRecord) error {
	earlier, err := b.paths.Stat(c, backupOf(at))
	if err != nil {
		return err
	}
	backup.inherited = true
	backup.shrank = backup.shrank || save.size < earlier.Size
	if !save.oldWasRead || earlier.SameFile(old) || earlier.Size > old.Size {
		return nil
	}
	if err := b.paths.Remove(c, backupOf(at)); err != nil {
		return err
	}
	return b.link(c, at)
}

// publishedLocked starts the probation of a save's backup.
func (b *backups) publishedLocked(at inode.Dentry, save *Save) {
	if backup := b.byName[at.Key()]; backup != nil && save.backedUp {
		backup.published(save, time.Now())
		b.putLocked(at, *backup)
	}
}

// undo is make's opposite, for a save that has not replaced the old file after all.
func (b *backups) undo(at inode.Dentry) {
	var inherited bool
	b.lock.Do(func() {
		backup := b.byName[at.Key()]
		inherited = backup != nil && backup.inherited
		if inherited {
			b.forgetLocked(at.Key())
		}
	})
	if !inherited {
		b.supersede(at)
	}
}

// mayExist reports whether a name has a backup, whichever job made it, or the origin cannot say.
func (b *backups) mayExist(c request.Caller, at inode.Dentry) bool {
	_, err := b.paths.Stat(c, backupOf(at))
	return !errors.Is(err, syscall.ENOENT)
}

// explainsLinks reports whether a file's only other name is its backup. Another node may be about to
// replace it, or may have crashed just before it did.
func (b *backups) explainsLinks(c request.Caller, at inode.Dentry, file origin.Attr) bool {
	backup, err := b.paths.Stat(c, backupOf(at))
	return err == nil && backup.SameFile(file) && file.Nlink == 2
}

// judge gives its fate to each backup that has none yet, and reports whether any was to be removed.
func (b *backups) judge(fateOf func(backupRecord) fate) (removed bool) {
	var unwanted []inode.Key
	b.lock.Do(func() {
		for key, backup := range b.byName {
			if backup.kept || b.removing[key] {
				continue
			}
			switch fateOf(*backup) {
			case fateKeep:
				backup.kept = true
				b.records.Record(journal.Backup, backup.fields)
			case fateRemove:
				b.removing[key] = true
				unwanted = append(unwanted, key)
			}
		}
	})
	var removals errgroup.Group
	removals.SetLimit(32)
	for _, key := range unwanted {
		removals.Go(func() error {
			b.removeOwn(key)
			return nil
		})
	}
	_ = removals.Wait()
	return len(unwanted) > 0
}

func (b *backups) removeOwn(key inode.Key) {
	var at inode.Dentry
	var inherited bool
	b.lock.Do(func() {
		at = b.dentryLocked(key)
		inherited = b.byName[key] != nil && b.byName[key].inherited
	})
	c := b.self.WithStale(true)
	err := b.unlink(c, backupOf(at))
	if err == nil && inherited {
		b.removeNumbered(c, at)
	}
	b.lock.Do(func() {
		if err == nil || origin.Missing(err) {
			b.forgetLocked(key)
		}
		delete(b.removing, key)
		b.lock.Wake()
	})
}

func (b *backups) removeNumbered(c request.Caller, at inode.Dentry) {
	for number := 2; ; number++ {
		if b.unlink(c, at.Beside(numberedBackupName(at.Name, number))) != nil {
			return
		}
	}
}

func (b *backups) unlink(c request.Caller, at inode.Dentry) error {
	c.Repeat = false // A repeat would take a missing name for one that it has removed.
	err := b.paths.Remove(c, at)
	if err == nil {
		b.invalidate.Name(at)
	}
	return err
}

// supersede removes the backup of a name, unless it is kept. A program that saves the name again, or
// renames it, has finished with the last save.
func (b *backups) supersede(at inode.Dentry) {
	key := at.Key()
	var unwanted bool
	b.lock.Do(func() {
		backup := b.byName[key]
		unwanted = backup != nil && !backup.kept && !b.removing[key]
		if unwanted {
			b.removing[key] = true
		}
	})
	if unwanted {
		b.removeOwn(key)
	}
}

// makeRoom removes every backup that is not kept, and reports whether there were any.
func (b *backups) makeRoom() bool {
	return b.judge(func(backupRecord) fate { return fateRemove })
}

func (b *backups) isAtomic(at inode.Dentry) bool {
	return b.patterns.Match(at.Name)
}

// nameGone removes the backup, whichever job made it, of a name whose file has been removed or overwritten.
func (b *backups) nameGone(c request.Caller, at inode.Dentry) {
	if !b.isAtomic(at) {
		return
	}
	err := b.unlink(c, backupOf(at))
	if err == nil {
		b.removeNumbered(c, at)
	}
	if err == nil || origin.Missing(err) {
		b.lock.Do(func() { b.forgetLocked(at.Key()) })
	}
}

// nameMoved takes a kept backup, whichever job made it, to its file's new name.
func (b *backups) nameMoved(c request.Caller, from, to inode.Dentry) {
	if !b.isAtomic(from) {
		return
	}
	b.supersede(from)
	err := b.paths.WithDentries(c, backupOf(from), backupOf(to), func(from, to origin.Path) error {
		return b.origin.Rename(c.Origin(), from, to, 0, 0)
	})
	if err != nil {
		return
	}
	b.removeNumbered(c, from)
	b.invalidate.Name(backupOf(from))
	b.invalidate.Name(backupOf(to))
	b.lock.Do(func() {
		if backup := b.byName[from.Key()]; backup != nil {
			moved := *backup
			moved.dir = to.Parent.ID()
			moved.name = to.Name
			b.putLocked(to, moved)
			b.forgetLocked(from.Key())
		}
	})
}

// hide takes out of a listing the backups of the files in it. They go by themselves, at the latest
// with those files, and a program that copies or removes the directory would stumble over that.
func (b *backups) hide(entries *inode.Lister) {
	// In a directory of millions of names, a backup's target may be in another listing.
	hasTarget := map[string]bool{}
	for e := range entries.All() {
		if target, is := targetOfBackup(e.Name); is && b.isAtomic(inode.Dentry{Name: target}) {
			hasTarget[target] = !entries.Covers(target)
		}
	}
	if len(hasTarget) == 0 {
		return
	}
	for e := range entries.All() {
		if _, wanted := hasTarget[e.Name]; wanted {
			hasTarget[e.Name] = true
		}
	}
	entries.DeleteFunc(func(e origin.DirEntry) bool {
		target, is := targetOfBackup(e.Name)
		return is && hasTarget[target]
	})
}

// endJob decides the backups by the way in which the job ended at that time.
func (b *backups) endJob(at time.Time, succeeded bool) {
	b.lock.Do(func() { b.jobSucceeded = succeeded })
	b.judge(func(backup backupRecord) fate {
		if succeeded {
			return fateRemove
		}
		return backup.afterFailure(at)
	})
}

// mountEnded names the backups that stay. A job that has not said how it ended has been killed just now.
func (b *backups) mountEnded() {
	var succeeded bool
	b.lock.Do(func() { succeeded = b.jobSucceeded })
	await.AtMost(EndPatience, func() { b.endJob(time.Now(), succeeded) })
	var all []KeptFile
	b.lock.Do(func() { all = b.keptLocked() })
	for _, kept := range all {
		b.log.Warn("a save may have been cut short, so the file that it replaced is kept", "file", kept.Path, "previous", kept.Previous)
	}
}

func (b *backups) keptLocked() (all []KeptFile) {
	for key, backup := range b.byName {
		at := b.dentryLocked(key)
		path, exists := b.paths.AbsoluteNameLocked(at)
		if backup.kept && exists {
			previous, _ := b.paths.AbsoluteNameLocked(backupOf(at))
			all = append(all, KeptFile{Path: path, Previous: previous})
		}
	}
	slices.SortFunc(all, func(a, b KeptFile) int { return cmp.Compare(a.Path, b.Path) })
	return all
}

func (b *backups) Replay(kind journal.Kind, f *journal.Fields) {
	if kind != journal.Backup && kind != journal.BackupGone {
		return
	}
	backup := &backupRecord{}
	backup.fields(f)
	key := inode.Key{Parent: backup.dir, Name: backup.name}
	if kind == journal.Backup {
		b.byName[key] = backup
	} else {
		delete(b.byName, key)
	}
}

func (b *backups) Snapshot() {
	for _, backup := range b.byName {
		b.records.Record(journal.Backup, backup.fields)
	}
}
