package fs

import (
	"time"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
	"stagefs/internal/base/proc"
)

// answeredWithin is how long the outcome of a request is kept after its handler has returned.
const answeredWithin = 10 * time.Second

// inFlight journals the changes that are under way, so that a later server can repeat their
// requests without doing anything twice or out of order.
type inFlight struct {
	*core
	// changing has the threads that are changing the origin, ours and those of earlier servers. A killed
	// thread finishes its call, maybe long after the next server has started.
	changing map[proc.Thread]struct{}
	requests map[uint64]*outcome
}

// outcome says that a request has renamed something, or may have made a name.
type outcome struct {
	kind     journal.Kind
	finished inode.Instant // zero while its handler runs
}

func (all *inFlight) noteChanging(thread uint32, changing bool) {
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

// restore makes changes wait for those that earlier servers are still making.
func (all *inFlight) restore() {
	for thread := range all.changing {
		if thread.KilledInCall() {
			all.origin.InheritAbandoned(thread.KilledInCall)
		} else {
			all.noteChanging(uint32(thread), false)
		}
	}
	all.origin.WatchChanges(all.noteChanging)
}

func (all *inFlight) setLocked(request uint64, kind journal.Kind) {
	all.requests[request] = &outcome{kind: kind}
	all.records.RecordID(kind, request)
}

func (all *inFlight) is(request uint64, kind journal.Kind) (yes bool) {
	all.lock.Do(func() { yes = all.requests[request] != nil && all.requests[request].kind == kind })
	return yes
}

func (all *inFlight) renamedLocked(request uint64) { all.setLocked(request, journal.Renamed) }

func (all *inFlight) wasRenamed(request uint64) bool { return all.is(request, journal.Renamed) }

// finish is for a handler that is about to return.
func (all *inFlight) finish(request uint64) {
	all.lock.Do(func() {
		if o := all.requests[request]; o != nil {
			o.finished = all.nodes.Now()
		}
	})
}

// trackCreation is for a request that makes a name exclusively. The handler calls done as it returns.
func (all *inFlight) trackCreation(r *request) (done func()) {
	r.Creation = creation{all, r.id, r.Repeat && all.is(r.id, journal.Creating)}
	return func() { all.finish(r.id) }
}

// creation is an [origin.Creation] in the journal.
type creation struct {
	all         *inFlight
	request     uint64
	interrupted bool
}

func (c creation) Interrupted() bool { return c.interrupted }

func (c creation) Trying() { c.all.lock.Do(func() { c.all.setLocked(c.request, journal.Creating) }) }

func (c creation) Failed() {
	c.all.lock.Do(func() {
		delete(c.all.requests, c.request)
		c.all.records.RecordID(journal.CreatingGone, c.request)
	})
}

func (all *inFlight) tidyLocked() {
	for request, o := range all.requests {
		if o.finished > 0 && all.nodes.Now()-o.finished > answeredWithin {
			delete(all.requests, request)
		}
		all.lock.Pace()
	}
}

func (all *inFlight) Snapshot() {
	for thread := range all.changing {
		all.records.RecordID(journal.Changing, uint64(thread))
	}
	for request, o := range all.requests {
		all.records.RecordID(o.kind, request)
		all.lock.Pace()
	}
}

func (all *inFlight) Replay(kind journal.Kind, f *journal.Fields) {
	switch kind {
	case journal.Changing:
		all.changing[proc.Thread(journal.ReadID(f))] = struct{}{}
	case journal.ChangingGone:
		delete(all.changing, proc.Thread(journal.ReadID(f)))
	case journal.Renamed, journal.Creating: // If the request comes again, it comes at once.
		all.requests[journal.ReadID(f)] = &outcome{kind: kind, finished: all.nodes.Now()}
	case journal.CreatingGone:
		delete(all.requests, journal.ReadID(f))
	}
}
