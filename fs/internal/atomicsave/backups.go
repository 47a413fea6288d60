package atomicsave

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"stagefs/fs/internal/journal"
)

const (
	// probation is how long a backup waits to see whether the job fails.
	probation = time.Minute
	// signalLag allows for a signal that reaches the program before the news of it reaches us.
	signalLag = 500 * time.Millisecond
)

// Backup is a second name for the file that a save replaced. An interrupted program closes its
// half-written file like a whole one, so only the job's outcome tells whether the old one is needed.
type Backup struct {
	Path   string // relative to the mount's root
	Target string // the file that was saved
	Kept   bool   // it stays for good
	made   time.Time
	going  bool // the origin has been asked to remove it
}

// Backups are a mount's backups. It is not safe for concurrent use. Its changes journal themselves.
type Backups struct {
	log    *journal.Log
	byPath map[string]Backup
}

// NewBackups starts without any.
func NewBackups(log *journal.Log) *Backups { return &Backups{log: log, byPath: map[string]Backup{}} }

// Add notes a new backup.
func (all *Backups) Add(b Backup) {
	b.made = time.Now()
	all.put(b)
}

func (all *Backups) put(b Backup) {
	all.byPath[b.Path] = b
	all.log.Record(journal.Backup, b.fields)
}

// Forget notes that a backup is gone.
func (all *Backups) Forget(path string) {
	if _, known := all.byPath[path]; known {
		delete(all.byPath, path)
		all.log.Record(journal.BackupGone, func(f *journal.Fields) { f.Text(&path) })
	}
}

// Keep keeps a backup for good.
func (all *Backups) Keep(path string) {
	b := all.byPath[path]
	b.Kept = true
	all.put(b)
}

// Signalled keeps the backups of saves that have only just closed.
func (all *Backups) Signalled() {
	for _, path := range all.Provisional(func(b Backup) bool { return time.Since(b.made) < signalLag }) {
		all.Keep(path)
	}
}

// SetGoing notes that a backup's removal has begun, or that it has failed.
func (all *Backups) SetGoing(path string, going bool) {
	if b, known := all.byPath[path]; known {
		b.going = going
		all.byPath[path] = b
	}
}

// KeepAll keeps the backups for good, because the job has not ended well. It leaves out those that
// are being removed, or the user would be told to restore a file that is gone.
func (all *Backups) KeepAll() {
	for _, path := range all.Provisional(func(b Backup) bool { return !b.going }) {
		all.Keep(path)
	}
}

// Renamed follows a directory's rename.
func (all *Backups) Renamed(from, to string) { all.putBelow(to, from, all.takeBelow(from)) }

// Exchanged follows a rename that swaps two names, either of which may be a directory.
func (all *Backups) Exchanged(one, other string) {
	belowOther := all.takeBelow(other)
	all.Renamed(one, other)
	all.putBelow(one, other, belowOther)
}

// takeBelow forgets the backups below a directory, and returns them.
func (all *Backups) takeBelow(dir string) (taken []Backup) {
	for _, b := range all.byPath {
		if strings.HasPrefix(b.Path, dir+"/") {
			all.Forget(b.Path)
			taken = append(taken, b)
		}
	}
	return taken
}

// putBelow adds backups that were below oldDir, at the same places below dir.
func (all *Backups) putBelow(dir, oldDir string, backups []Backup) {
	for _, b := range backups {
		b.Path = dir + strings.TrimPrefix(b.Path, oldDir)
		b.Target = dir + strings.TrimPrefix(b.Target, oldDir)
		all.put(b)
	}
}

// IsProvisional reports whether a path is a backup that may yet be removed.
func (all *Backups) IsProvisional(path string) bool {
	b, known := all.byPath[path]
	return known && !b.Kept
}

// Len counts the backups.
func (all *Backups) Len() int { return len(all.byPath) }

// Provisional lists the paths of the backups that match, and are not kept for good.
func (all *Backups) Provisional(match func(Backup) bool) (paths []string) {
	for _, b := range all.byPath {
		if !b.Kept && match(b) {
			paths = append(paths, b.Path)
		}
	}
	return paths
}

// ProvisionalOf lists the provisional backups of one file.
func (all *Backups) ProvisionalOf(target string) (paths []string) {
	for number := 1; number <= MaxBackups; number++ {
		if path := BackupPath(target, number); all.IsProvisional(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// Expired reports whether the job has outlived the backup's probation.
func (b Backup) Expired() bool { return time.Since(b.made) > probation }

// Kept lists the backups that stay for good, by path.
func (all *Backups) Kept() (kept []Backup) {
	for _, b := range all.byPath {
		if b.Kept {
			kept = append(kept, b)
		}
	}
	slices.SortFunc(kept, func(a, b Backup) int { return cmp.Compare(a.Path, b.Path) })
	return kept
}

func (b *Backup) fields(f *journal.Fields) {
	f.Text(&b.Path)
	f.Text(&b.Target)
	f.Flag(&b.Kept)
}

// Replay applies a record, if it is about a backup. The probation starts again.
func (all *Backups) Replay(kind journal.Kind, f *journal.Fields) {
	b := Backup{made: time.Now().Add(-signalLag)}
	switch kind {
	case journal.Backup:
		b.fields(f)
		all.byPath[b.Path] = b
	case journal.BackupGone:
		f.Text(&b.Path)
		delete(all.byPath, b.Path)
	}
}

// Snapshot records every backup anew.
func (all *Backups) Snapshot() {
	for _, b := range all.byPath {
		all.log.Record(journal.Backup, b.fields)
	}
}
