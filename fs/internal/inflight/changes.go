package inflight

import (
	"time"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/sys/proc"
)

// answeredWithin is how long the outcome of a request is kept after its handler has returned.
const answeredWithin = 10 * time.Second

// Changes journals the changes that are under way, so that a later server can repeat their
// requests without doing anything twice or out of order.
type Changes struct {
	lock    *journal.Lock
	clock   inode.Clock
	records *journal.Log
	// changing has the threads that are changing the origin, ours and those of earlier servers. A killed
	// thread finishes its call, maybe long after the next server has started.
	changing map[proc.Thread]struct{}
	requests map[uint64]*outcome
}

// NewChanges journals in that log, which that lock guards.
func NewChanges(lock *journal.Lock, clock inode.Clock, records *journal.Log) *Changes {
	return &Changes{lock: lock, clock: clock, records: records, changing: map[proc.Thread]struct{}{}, requests: map[uint64]*outcome{}}
}

// outcome says that a request has renamed something, or may have made a name.
type outcome struct {
	kind     journal.Kind
	finished inode.Instant // zero while its handler runs
}

func (all *Changes) noteChanging(thread uint32, changing bool) {
	all.lock.Do(func() {
		if changing {
			all.changing[proc.Thread(thread)] = struct{}{}
			all.records.RecordID(journal.Changing, uint64(thread))
		} else {
			delete(all.changing, proc.Thread(thread))
			all.records.RecordID(journal.ChangingGone, uint64(thread))
		}
	})
}

// Restore makes changes wait for those that earlier servers are still making.
func (all *Changes) Restore(o *origin.Origin) {
	for thread := range all.changing {
		if thread.KilledInCall() {
			o.InheritAbandoned(thread.KilledInCall)
		} else {
			all.noteChanging(uint32(thread), false)
		}
	}
	o.WatchChanges(all.noteChanging)
}

func (all *Changes) setLocked(id uint64, kind journal.Kind) {
	all.requests[id] = &outcome{kind: kind}
	all.records.RecordID(kind, id)
}

func (all *Changes) is(id uint64, kind journal.Kind) (yes bool) {
	all.lock.Do(func() { yes = all.requests[id] != nil && all.requests[id].kind == kind })
	return yes
}

// RenamedLocked notes that a request has made its rename.
func (all *Changes) RenamedLocked(id uint64) { all.setLocked(id, journal.Renamed) }

// WasRenamed reports whether a repeated request has made its rename already.
func (all *Changes) WasRenamed(id uint64) bool { return all.is(id, journal.Renamed) }

// Finish is for a handler that is about to return.
func (all *Changes) Finish(id uint64) {
	all.lock.Do(func() {
		if o := all.requests[id]; o != nil {
			o.finished = all.clock.Now()
		}
	})
}

// TrackCreation is for a request that makes a name exclusively. The handler calls done as it returns.
func (all *Changes) TrackCreation(r *request.Request) (done func()) {
	r.Creation = creation{all, r.ID, r.Repeat && all.is(r.ID, journal.Creating)}
	return func() { all.Finish(r.ID) }
}

// creation is an [origin.Creation] in the journal.
type creation struct {
	all         *Changes
	id          uint64
	interrupted bool
}

func (c creation) Interrupted() bool { return c.interrupted }

func (c creation) Trying() { c.all.lock.Do(func() { c.all.setLocked(c.id, journal.Creating) }) }

func (c creation) Failed() {
	c.all.lock.Do(func() {
		delete(c.all.requests, c.id)
		c.all.records.RecordID(journal.CreatingGone, c.id)
	})
}

// TidyLocked forgets the requests that have been answered.
func (all *Changes) TidyLocked() {
	for id, o := range all.requests {
		if o.finished > 0 && all.clock.Now()-o.finished > answeredWithin {
			delete(all.requests, id)
		}
		all.lock.Pace()
	}
}

func (all *Changes) Snapshot() {
	for thread := range all.changing {
		all.records.RecordID(journal.Changing, uint64(thread))
	}
	for id, o := range all.requests {
		all.records.RecordID(o.kind, id)
		all.lock.Pace()
	}
}

func (all *Changes) Replay(kind journal.Kind, f *journal.Fields) {
	switch kind {
	case journal.Changing:
		all.changing[proc.Thread(journal.ReadID(f))] = struct{}{}
	case journal.ChangingGone:
		delete(all.changing, proc.Thread(journal.ReadID(f)))
	case journal.Renamed, journal.Creating: // If the request comes again, it comes at once.
		all.requests[journal.ReadID(f)] = &outcome{kind: kind, finished: all.clock.Now()}
	case journal.CreatingGone:
		delete(all.requests, journal.ReadID(f))
	}
}
