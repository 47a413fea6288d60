package fs

import (
	"errors"
	"path"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"stagefs/fs/internal/atomicsave"
	"stagefs/internal/origin"
)

// maxKeptListed keeps a mount's figures within one control message. The log names every file.
const maxKeptListed = 100

// backups makes and removes the `.NAME.previous` files on the origin; see [atomicsave.Backup].
type backups struct {
	*core
	all *atomicsave.Backups

	jobSucceeded bool
}

// make gives the file at a name a second one, before a save replaces it. If that fails, the
// save goes on without a backup.
func (b *backups) make(c caller, at dentry) (made bool) {
	var wanted bool
	b.lock.Do(func() { wanted = b.config.KeepPrevious && !b.jobSucceeded })
	if !wanted {
		return false
	}
	err := b.paths.withDentry(c, at, func(target origin.Path) (err error) {
		// A name that is taken belongs to a backup that an earlier job kept, or that another node has made.
		for number := 1; number <= atomicsave.MaxBackups; number++ {
			path := target.Beside(atomicsave.BackupPath(at.Name, number))
			_, err = b.origin.Link(c.Caller, origin.Target{Path: target}, path)
			if err == nil {
				b.lock.Do(func() { b.all.Add(atomicsave.Backup{Path: path.String(), Target: target.String()}) })
			}
			if !errors.Is(err, syscall.EEXIST) {
				break
			}
		}
		return err
	})
	if err != nil && !origin.Missing(err) && !errors.Is(err, syscall.EINTR) {
		b.log.Warn("cannot keep the file that a save replaces, in case the job fails", "file", at.Name, "cause", err)
	}
	return err == nil
}

// explainsLinks reports whether a file's other names are all backups. Another node may be about to
// replace it, or may have crashed just before it did.
func (b *backups) explainsLinks(c caller, at dentry, file origin.Attr) bool {
	links := uint32(1)
	for number := 1; number <= atomicsave.MaxBackups && links < file.Nlink; number++ {
		backup, err := b.paths.stat(c, at.Beside(atomicsave.BackupPath(at.Name, number)))
		if err != nil {
			break
		}
		if backup.SameFile(file) {
			links++
		}
	}
	return links == file.Nlink
}

func (b *backups) provisionalOfLocked(at dentry) []string {
	if b.all.Len() == 0 {
		return nil
	}
	target, _ := at.Path("")
	return b.all.ProvisionalOf(target)
}

// keepLocked keeps the backups of a name for good.
func (b *backups) keepLocked(at dentry) {
	for _, path := range b.provisionalOfLocked(at) {
		b.all.Keep(path)
	}
}

// removeOf removes the provisional backups of a name.
func (b *backups) removeOf(at dentry) {
	b.remove(func() []string { return b.provisionalOfLocked(at) })
}

// removeWhere removes the provisional backups that match, and reports whether there were any.
func (b *backups) removeWhere(match func(atomicsave.Backup) bool) bool {
	return b.remove(func() []string { return b.all.Provisional(match) })
}

func (b *backups) removeAll() bool {
	return b.removeWhere(func(atomicsave.Backup) bool { return true })
}

func (b *backups) remove(pickLocked func() []string) (found bool) {
	var paths []string
	b.lock.Do(func() {
		paths = pickLocked()
		for _, path := range paths {
			b.all.SetGoing(path, true)
		}
	})
	var removals errgroup.Group
	removals.SetLimit(32)
	for _, path := range paths {
		removals.Go(func() error {
			err := b.origin.Remove(b.self().allowStale(true).Caller, origin.At(path), 0)
			if err == nil || origin.Missing(err) {
				b.lock.Do(func() { b.all.Forget(path) })
			} else {
				b.lock.Do(func() { b.all.SetGoing(path, false) })
			}
			return nil
		})
	}
	_ = removals.Wait()
	return len(paths) > 0
}

// clearEmpty removes the provisional backups in a directory if it has nothing else, so that they do
// not keep a program from removing it. It reports whether there were any.
func (b *backups) clearEmpty(c caller, dir string) bool {
	var paths []string
	b.lock.Do(func() {
		paths = b.all.Provisional(func(backup atomicsave.Backup) bool { return path.Dir(backup.Path) == dir })
	})
	if len(paths) == 0 {
		return false
	}
	entries, err := b.origin.List(c.Caller, origin.At(dir))
	if err != nil || len(entries) > len(paths) {
		return false
	}
	return b.remove(func() []string { return paths })
}

// hide takes the provisional backups out of a listing. A program that copies or archives the
// directory would stumble over a file that goes by itself.
func (b *backups) hide(dir *node, entries []origin.DirEntry) []origin.DirEntry {
	if !b.config.KeepPrevious {
		return entries
	}
	return slices.DeleteFunc(entries, func(e origin.DirEntry) (hidden bool) {
		if atomicsave.MayBeBackup(e.Name) {
			b.lock.Do(func() {
				path, _ := dentry{Parent: dir, Name: e.Name}.Path("")
				hidden = b.all.IsProvisional(path)
			})
		}
		return hidden
	})
}

// succeed is for a job that has ended well.
func (b *backups) succeed() {
	b.lock.Do(func() { b.jobSucceeded = true })
	b.removeAll()
}

// mountEnded keeps the backups that are left, since the job has not said that it ended well.
func (b *backups) mountEnded() {
	var kept []atomicsave.Backup
	b.lock.Do(func() {
		b.all.KeepAll()
		kept = b.all.Kept()
	})
	for _, backup := range kept {
		b.log.Warn("a save may have been cut short, so the file that it replaced is kept",
			"file", b.paths.absolute(backup.Target), "previous", b.paths.absolute(backup.Path))
	}
}

func (b *backups) keptLocked() (kept []Kept) {
	all := b.all.Kept()
	for _, backup := range all[:min(len(all), maxKeptListed)] {
		kept = append(kept, Kept{Path: b.paths.absolute(backup.Target), Previous: b.paths.absolute(backup.Path)})
	}
	return kept
}
