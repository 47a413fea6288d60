package save

import (
	"time"

	"stagefs/fs/internal/journal"
)

// backupRecord is a second name for the file that a save replaced. An interrupted program closes its
// half-written file like a whole one, so only the job's outcome tells whether the old one is needed.
type backupRecord struct {
	dir  uint64 // the id of the directory's node
	name string // of the file that was saved

	kept      bool // the save may have been cut short, so it outlasts the job
	inherited bool // it is the file that an earlier save replaced, since that one was in doubt too
	shrank    bool // the save is shorter than the file that it replaced

	began, closed int64 // the save's times, in nanoseconds since 1970; closed is zero until it is published
}

// fate is what is to become of a backup.
type fate uint8

const (
	// fateUndecided waits for the job's outcome.
	fateUndecided fate = iota
	// fateKeep leaves it for the user.
	fateKeep
	// fateRemove is for a save that was whole.
	fateRemove
)

// newBackup is the backup of a save that is being published.
func newBackup(dir uint64, name string, save *Save) backupRecord {
	return backupRecord{dir: dir, name: name, shrank: save.size < save.old.size, began: save.began}
}

// published notes that the save has taken the old file's place.
func (b *backupRecord) published(save *Save, at time.Time) {
	b.closed = at.UnixNano()
	b.kept = save.interrupted
}

// sinceClose is negative for a time at which the save was not closed yet.
func (b backupRecord) sinceClose(at time.Time) time.Duration {
	if b.closed == 0 {
		return -1
	}
	return time.Duration(at.UnixNano() - b.closed)
}

// afterSignal judges a backup by a signal that the job got at that time.
func (b backupRecord) afterSignal(at time.Time) fate {
	switch since := b.sinceClose(at); {
	case at.UnixNano() < b.began: // The program saved because of the signal.
		return fateUndecided
	case since < signalLag:
		return fateKeep
	case since < quickEnd:
		return fateUndecided
	}
	return fateRemove
}

// afterFailure judges a backup by the failure of the job at that time. A save that was given up is
// nearly always shorter than the one before, so only such a save is doubted for long.
func (b backupRecord) afterFailure(at time.Time) fate {
	since := b.sinceClose(at)
	if since < quickEnd || b.shrank && since < probation {
		return fateKeep
	}
	return fateRemove
}

// whileRunning judges a backup of a job that is still running at that time.
func (b backupRecord) whileRunning(at time.Time) fate {
	if b.sinceClose(at) > probation {
		return fateRemove
	}
	return fateUndecided
}

// fields writes or reads the backup in the journal.
func (b *backupRecord) fields(f *journal.Fields) {
	journal.Number(f, &b.dir)
	f.Text(&b.name)
	for _, flag := range [...]*bool{&b.kept, &b.inherited, &b.shrank} {
		f.Flag(flag)
	}
	journal.Number(f, &b.began)
	journal.Number(f, &b.closed)
}
