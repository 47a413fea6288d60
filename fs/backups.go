package fs

import (
	"cmp"
	"errors"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"stagefs/fs/internal/atomicsave"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
	"stagefs/internal/service/control"
)

// maxKeptListed keeps a mount's figures within one control message. The log names every file.
const maxKeptListed = 100

// backups makes and removes the `.NAME.previous` files on the origin; see [atomicsave.Backup].
// Each holds a reference to its directory's node, and so follows that directory wherever it goes.
type backups struct {
	*core
	byName       map[inode.Key]*atomicsave.Backup // by the name of the file that was saved
	removing     map[inode.Key]bool
	jobSucceeded bool
}

func newBackups(co *core) *backups {
	return &backups{core: co, byName: map[inode.Key]*atomicsave.Backup{}, removing: map[inode.Key]bool{}}
}

func backupOf(at dentry) dentry { return at.Beside(atomicsave.BackupName(at.Name)) }

func (b *backups) dentryLocked(key inode.Key) dentry {
	return dentry{Parent: b.nodes.Get(key.Parent), Name: key.Name}
}

func (b *backups) putLocked(at dentry, backup atomicsave.Backup) {
	if b.byName[at.Key()] == nil {
		b.nodes.Reference(at.Parent)
	}
	b.byName[at.Key()] = &backup
	b.records.Record(journal.Backup, backup.Fields)
}

func (b *backups) forgetLocked(key inode.Key) {
	if backup := b.byName[key]; backup != nil {
		delete(b.byName, key)
		b.nodes.Forget(key.Parent, 1)
		b.records.Record(journal.BackupGone, backup.Fields)
	}
}

// takenOverLocked is for a name that a program has made, removed or replaced, which may have been a backup's.
func (b *backups) takenOverLocked(at dentry) {
	if target, isBackup := atomicsave.TargetOfBackup(at.Name); isBackup && backupOf(at.Beside(target)) == at {
		b.forgetLocked(at.Beside(target).Key())
	}
}

// make gives the old file at a name a second one, before a save replaces it. If that fails, the
// save goes on without a backup.
func (b *backups) make(c caller, at dentry, old origin.Attr, save *atomicsave.Save) (made bool) {
	var wanted bool
	err := b.await(c, func() bool {
		wanted = b.config.KeepPrevious && !b.jobSucceeded
		return !b.removing[at.Key()]
	})
	if err != nil || !wanted {
		return false
	}
	backup := atomicsave.NewBackup(at.Parent.ID(), at.Name, save)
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

func (b *backups) link(c caller, at dentry) error {
	return b.paths.withDentries(c, at, backupOf(at), func(file, backup origin.Path) error {
		_, err := b.origin.Link(c.Caller, origin.Target{Path: file}, backup)
		return err
	})
}

// inherit is for a name that has a backup already, because its old file may have been cut short. That
// backup may be the last good checkpoint. So it gives way to the old file only if the job has resumed
// from that, and it is no shorter.
func (b *backups) inherit(c caller, at dentry, old origin.Attr, save *atomicsave.Save, backup *atomicsave.Backup) error {
	earlier, err := b.paths.stat(c, backupOf(at))
	if err != nil {
		return err
	}
	backup.Inherited = true
	backup.Shrank = backup.Shrank || save.Size() < earlier.Size
	if !save.OldWasRead || earlier.SameFile(old) || earlier.Size > old.Size {
		return nil
	}
	if err := b.paths.remove(c, backupOf(at)); err != nil {
		return err
	}
	return b.link(c, at)
}

// publishedLocked starts the probation of a save's backup.
func (b *backups) publishedLocked(at dentry, save *atomicsave.Save) {
	if backup := b.byName[at.Key()]; backup != nil && save.BackedUp {
		backup.Published(save, time.Now())
		b.putLocked(at, *backup)
	}
}

// undo is make's opposite, for a save that has not replaced the old file after all.
func (b *backups) undo(at dentry) {
	var inherited bool
	b.lock.Do(func() {
		backup := b.byName[at.Key()]
		inherited = backup != nil && backup.Inherited
		if inherited {
			b.forgetLocked(at.Key())
		}
	})
	if !inherited {
		b.supersede(at)
	}
}

// explainsLinks reports whether a file's only other name is its backup. Another node may be about to
// replace it, or may have crashed just before it did.
func (b *backups) explainsLinks(c caller, at dentry, file origin.Attr) bool {
	backup, err := b.paths.stat(c, backupOf(at))
	return err == nil && backup.SameFile(file) && file.Nlink == 2
}

// judge gives its fate to each backup that has none yet, and reports whether any was to be removed.
func (b *backups) judge(fateOf func(atomicsave.Backup) atomicsave.Fate) (removed bool) {
	var unwanted []inode.Key
	b.lock.Do(func() {
		for key, backup := range b.byName {
			if backup.Kept || b.removing[key] {
				continue
			}
			switch fateOf(*backup) {
			case atomicsave.Keep:
				backup.Kept = true
				b.records.Record(journal.Backup, backup.Fields)
			case atomicsave.Remove:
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
	var at dentry
	var inherited bool
	b.lock.Do(func() {
		at = b.dentryLocked(key)
		inherited = b.byName[key] != nil && b.byName[key].Inherited
	})
	c := b.self().allowStale(true)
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

func (b *backups) removeNumbered(c caller, at dentry) {
	for number := 2; ; number++ {
		if b.unlink(c, at.Beside(atomicsave.NumberedBackupName(at.Name, number))) != nil {
			return
		}
	}
}

func (b *backups) unlink(c caller, at dentry) error {
	c.Repeat = false // A repeat would take a missing name for one that it has removed.
	err := b.paths.remove(c, at)
	if err == nil {
		b.doubtName(at)
	}
	return err
}

// doubtName is for a name that the mount has made or removed by itself, with no request from the kernel.
func (co *core) doubtName(at dentry) {
	co.doubtMissing(at)
	co.lock.Do(func() {
		if n := at.Child(); n != nil {
			co.nodes.Doubt(n)
		}
	})
}

// supersede removes the backup of a name, unless it is kept. A program that saves the name again, or
// renames it, has finished with the last save.
func (b *backups) supersede(at dentry) {
	key := at.Key()
	var unwanted bool
	b.lock.Do(func() {
		backup := b.byName[key]
		unwanted = backup != nil && !backup.Kept && !b.removing[key]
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
	return b.judge(func(atomicsave.Backup) atomicsave.Fate { return atomicsave.Remove })
}

func (b *backups) isAtomic(at dentry) bool {
	return atomicsave.Patterns(b.config.Atomic).Match(at.Name)
}

// nameGone removes the backup, whichever job made it, of a name whose file has been removed or overwritten.
func (b *backups) nameGone(c caller, at dentry) {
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
func (b *backups) nameMoved(c caller, from, to dentry) {
	if !b.isAtomic(from) {
		return
	}
	b.supersede(from)
	err := b.paths.withDentries(c, backupOf(from), backupOf(to), func(from, to origin.Path) error {
		return b.origin.Rename(c.Caller, from, to, 0, 0)
	})
	if err != nil {
		return
	}
	b.removeNumbered(c, from)
	b.doubtName(backupOf(from))
	b.doubtName(backupOf(to))
	b.lock.Do(func() {
		if backup := b.byName[from.Key()]; backup != nil {
			moved := *backup
			moved.Dir = to.Parent.ID()
			moved.Name = to.Name
			b.putLocked(to, moved)
			b.forgetLocked(from.Key())
		}
	})
}

// hide takes out of a listing the backups of the files in it. They go by themselves, at the latest
// with those files, and a program that copies or removes the directory would stumble over that.
func (b *backups) hide(entries []origin.DirEntry) []origin.DirEntry {
	isBackup := func(e origin.DirEntry) bool {
		_, is := atomicsave.TargetOfBackup(e.Name)
		return is
	}
	if b.config.ReadOnly || !slices.ContainsFunc(entries, isBackup) {
		return entries
	}
	saved := map[string]bool{}
	for _, e := range entries {
		if b.isAtomic(dentry{Name: e.Name}) {
			saved[e.Name] = true
		}
	}
	return slices.DeleteFunc(entries, func(e origin.DirEntry) bool {
		target, is := atomicsave.TargetOfBackup(e.Name)
		return is && saved[target]
	})
}

// endJob decides the backups by the way in which the job ended at that time.
func (b *backups) endJob(at time.Time, succeeded bool) {
	b.lock.Do(func() { b.jobSucceeded = succeeded })
	b.judge(func(backup atomicsave.Backup) atomicsave.Fate {
		if succeeded {
			return atomicsave.Remove
		}
		return backup.AfterFailure(at)
	})
}

// mountEnded names the backups that stay. A job that has not said how it ended has been killed just now.
func (b *backups) mountEnded() {
	var succeeded bool
	b.lock.Do(func() { succeeded = b.jobSucceeded })
	b.waitAtMost(endPatience, func() { b.endJob(time.Now(), succeeded) })
	var all []control.KeptFile
	b.lock.Do(func() { all = b.allKeptLocked() })
	for _, kept := range all {
		b.log.Warn("a save may have been cut short, so the file that it replaced is kept", "file", string(kept.Path), "previous", string(kept.Previous))
	}
}

func (b *backups) allKeptLocked() (all []control.KeptFile) {
	for key, backup := range b.byName {
		at := b.dentryLocked(key)
		path, exists := at.Path(b.paths.prefix)
		if backup.Kept && exists {
			previous, _ := backupOf(at).Path(b.paths.prefix)
			all = append(all, control.KeptFile{Path: control.Path(path), Previous: control.Path(previous)})
		}
	}
	slices.SortFunc(all, func(a, b control.KeptFile) int { return cmp.Compare(a.Path, b.Path) })
	return all
}

func (b *backups) keptLocked() []control.KeptFile {
	all := b.allKeptLocked()
	return all[:min(len(all), maxKeptListed)]
}

func (b *backups) Replay(kind journal.Kind, f *journal.Fields) {
	if kind != journal.Backup && kind != journal.BackupGone {
		return
	}
	backup := &atomicsave.Backup{}
	backup.Fields(f)
	key := inode.Key{Parent: backup.Dir, Name: backup.Name}
	if kind == journal.Backup {
		b.byName[key] = backup
	} else {
		delete(b.byName, key)
	}
}

func (b *backups) Snapshot() {
	for _, backup := range b.byName {
		b.records.Record(journal.Backup, backup.Fields)
	}
}
