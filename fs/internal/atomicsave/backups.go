package atomicsave

import (
	"time"

	"stagefs/fs/internal/journal"
)

const (
	// signalLag allows for a signal that reaches the program before it reaches `run`.
	signalLag = 500 * time.Millisecond
	// quickEnd is how soon a job ends whose program has given up a save and has nothing to clear up.
	quickEnd = 2 * time.Second
	// probation is how long such a job may take if it has, as one with many ranks does.
	probation = time.Minute
)

// Backup is a second name for the file that a save replaced. An interrupted program closes its
// half-written file like a whole one, so only the job's outcome tells whether the old one is needed.
type Backup struct {
	Dir  uint64 // the id of the directory's node
	Name string // of the file that was saved

	Kept      bool // the save may have been cut short, so it outlasts the job
	Inherited bool // it is the file that an earlier save replaced, since that one was in doubt too
	Shrank    bool // the save is shorter than the file that it replaced

	began, closed int64 // the save's times, in nanoseconds since 1970; closed is zero until it is published
}

// Fate is what is to become of a backup.
type Fate uint8

const (
	// Undecided waits for the job's outcome.
	Undecided Fate = iota
	// Keep leaves it for the user.
	Keep
	// Remove is for a save that was whole.
	Remove
)

// NewBackup is the backup of a save that is being published.
func NewBackup(dir uint64, name string, save *Save) Backup {
	return Backup{Dir: dir, Name: name, Shrank: save.size < save.old.size, began: save.began}
}

// Published notes that the save has taken the old file's place.
func (b *Backup) Published(save *Save, at time.Time) {
	b.closed = at.UnixNano()
	b.Kept = save.Interrupted
}

// sinceClose is negative for a time at which the save was not closed yet.
func (b Backup) sinceClose(at time.Time) time.Duration {
	if b.closed == 0 {
		return -1
	}
	return time.Duration(at.UnixNano() - b.closed)
}

// AfterSignal judges a backup by a signal that the job got at that time.
func (b Backup) AfterSignal(at time.Time) Fate {
	switch since := b.sinceClose(at); {
	case at.UnixNano() < b.began: // The program saved because of the signal.
		return Undecided
	case since < signalLag:
		return Keep
	case since < quickEnd:
		return Undecided
	}
	return Remove
}

// AfterFailure judges a backup by the failure of the job at that time. A save that was given up is
// nearly always shorter than the one before, so only such a save is doubted for long.
func (b Backup) AfterFailure(at time.Time) Fate {
	since := b.sinceClose(at)
	if since < quickEnd || b.Shrank && since < probation {
		return Keep
	}
	return Remove
}

// WhileRunning judges a backup of a job that is still running at that time.
func (b Backup) WhileRunning(at time.Time) Fate {
	if b.sinceClose(at) > probation {
		return Remove
	}
	return Undecided
}

// Fields writes or reads the backup in the journal.
func (b *Backup) Fields(f *journal.Fields) {
	journal.Number(f, &b.Dir)
	f.Text(&b.Name)
	for _, flag := range [...]*bool{&b.Kept, &b.Inherited, &b.Shrank} {
		f.Flag(flag)
	}
	journal.Number(f, &b.began)
	journal.Number(f, &b.closed)
}
