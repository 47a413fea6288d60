package journal

// Kind is a record's first byte. Each record replaces or removes what an earlier one said. Only the program
// that wrote a journal reads it.
type Kind uint8

// The kinds of record.
const (
	Node Kind = iota + 1
	NodeGone
	Handle
	HandleGone
	Save
	SaveGone
	NegativeDentry
	Counts
	Renamed
	Changing
	ChangingGone
	Creating
	CreatingGone
	Backup
	BackupGone
	HidesRights
	NodeUse
)

// Owner is a part of a mount's state that journals itself.
type Owner interface {
	// Replay applies one of an earlier server's records. It passes over kinds that are not its own.
	Replay(kind Kind, fields *Fields)
	// Snapshot records the whole state anew.
	Snapshot()
}

// LargeOwner has state that grows with the files, which Snapshot leaves out.
type LargeOwner interface {
	Owner
	// SnapshotParts records anew what has its key in those parts.
	SnapshotParts(Parts)
}

// Log writes typed records to a journal. It is not safe for concurrent use.
type Log struct {
	journal *Journal // nil before Open, when records go nowhere
	owners  []Owner
	fields  Fields
	failed  func(error)
	lastErr error
}

// NewLog makes a log that tells failed of each record that it cannot write.
func NewLog(failed func(error)) *Log { return &Log{failed: failed} }

// Open takes over the journal's memory, and gives the owners what earlier servers recorded.
func (l *Log) Open(fd int, owners ...Owner) (err error) {
	l.owners = owners
	var fields Fields
	l.journal, err = Open(fd, func(record []byte) error {
		fields = Fields{Bytes: record[1:], Reading: true}
		for _, owner := range owners {
			owner.Replay(Kind(record[0]), &fields)
		}
		return fields.Err
	})
	return err
}

// Incomplete reports whether an earlier server may have failed to record something.
func (l *Log) Incomplete() bool { return l.journal.Incomplete() }

// Record appends a record with the fields that write gives it.
func (l *Log) Record(kind Kind, write func(*Fields)) {
	if l.journal == nil {
		return
	}
	l.fields.Bytes = append(l.fields.Bytes[:0], byte(kind))
	write(&l.fields)
	l.note(l.journal.Append(l.fields.Bytes))
}

// RecordID appends a record whose only field is an id.
func (l *Log) RecordID(kind Kind, id uint64) {
	l.Record(kind, func(f *Fields) { Number(f, &id) })
}

// ReadID reads the id that a record starts with.
func ReadID(f *Fields) (id uint64) {
	Number(f, &id)
	return id
}

func (l *Log) note(err error) {
	if err != nil {
		l.lastErr = err
		l.failed(err)
	}
}

// Commit makes the records since the last commit count.
func (l *Log) Commit() { l.journal.Commit() }

// Compact has the owners record a part of their state anew, if the journal has grown enough for that.
// Other records may come between those of a snapshot. free gives the old memory back, which is slow.
func (l *Log) Compact() (free func()) {
	l.lastErr = nil
	free, err := l.journal.Compact(func(parts Parts) error {
		for _, owner := range l.owners {
			if large, is := owner.(LargeOwner); is {
				large.SnapshotParts(parts)
			}
			if parts.Has(0) {
				owner.Snapshot()
			}
		}
		return l.lastErr
	})
	l.note(err)
	return free
}

// Close lets go of the memory. Later records go nowhere.
func (l *Log) Close() {
	if l.journal != nil {
		l.journal.Close()
	}
}
