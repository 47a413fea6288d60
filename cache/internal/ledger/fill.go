package ledger

import (
	"math"
	"strings"
	"time"

	"stagefs/cache/internal/store"
	"stagefs/cache/internal/wire"
	"stagefs/evict"
)

const (
	// evictionRounds bounds how often one call picks new victims because the last proved to be open.
	evictionRounds = 8
	// maxHoldsForFill keeps fills from overflowing an entry's count of holds.
	maxHoldsForFill = 1 << 15
)

type fillKey struct {
	entry *entry
	chunk int64
}

// fill is the room for one chunk, and the right to fetch it. It holds its entry.
type fill struct {
	owner   *session
	granted time.Time
	room    room
	done    chan struct{}
	// mayHaveWritten is set if the chunk's blocks may be taken although it is not stored.
	mayHaveWritten bool
}

type fills map[fillKey]*fill

func (f *fill) overdue() bool { return f.owner.stalled() || time.Since(f.granted) > fillLimit }

// attempt is the result of one try at a reservation.
type attempt struct {
	reply   wire.Reply
	busy    *fill // with the verdict Busy
	lacking *room // with NoRoom, what was wanted, if eviction could help
}

// reserve answers OpReserve. It takes the lock itself.
func (s *session) reserve(call *wire.Call) wire.Reply {
	l := s.ledger
	possibleSize := call.Version.Size > 0 && call.Version.Size <= math.MaxInt64-store.ChunkSize
	if !possibleSize || call.Chunk < 0 || call.Chunk >= call.Version.Chunks() || !strings.HasPrefix(call.Path, "/") {
		return wire.Reply{}
	}
	disk, diskErr := l.look()
	try := func(evicting bool) attempt {
		l.lock()
		defer l.unlock()
		return s.attempt(call, disk, diskErr == nil, evicting)
	}
	got := try(false)
	if got.busy != nil {
		timer := time.NewTimer(wire.Heartbeat)
		defer timer.Stop()
		select {
		case <-got.busy.done:
		case <-timer.C:
		}
		got = try(false)
	}
	if got.lacking == nil {
		return got.reply
	}

	l.evictor.takeTurn(*got.lacking)
	defer l.evictor.endTurn()
	disk, diskErr = l.look()
	claim, mayDisplace := s.claim(call)
	got = try(true)
	for round := 0; got.lacking != nil && mayDisplace && round < evictionRounds; round++ {
		// Some file systems show freed blocks late, so they are counted here instead of looked for.
		freed, tried := l.evictor.displace(*got.lacking, disk, claim)
		if !tried {
			break
		}
		disk.free = disk.free.Plus(freed)
		got = try(true)
	}
	return got.reply
}

// claim takes the lock itself.
func (s *session) claim(call *wire.Call) (claim evict.Claim, mayDisplace bool) {
	l := s.ledger
	l.lock()
	defer l.unlock()
	switch {
	case call.Right == wire.RightEarned:
		return l.table.policy.Claim(missKey(call.Path)), true
	case call.Right == wire.RightClaimed && call.Claim.Issuer == l.table.issuer:
		return call.Claim.Claim, true
	}
	return evict.Claim{}, call.Right == wire.RightClaimed
}

func (s *session) attempt(call *wire.Call, disk space, diskAnswers, evicting bool) attempt {
	l := s.ledger
	if s.ended {
		return attempt{}
	}
	e, exists := s.resolve(call)
	if !exists {
		return attempt{reply: wire.Reply{Verdict: wire.Gone}}
	}
	if e != nil && e.content().Has(call.Chunk) {
		s.introduce(e, call)
		return attempt{reply: wire.Reply{Verdict: wire.Present, ID: e.id, Sum: e.content().Sum(call.Chunk)}}
	}
	other := l.fills[fillKey{e, call.Chunk}]
	if other != nil && other.owner == s { // The client has given up waiting for its own disk.
		return attempt{}
	}
	if other != nil && !other.overdue() {
		return attempt{reply: wire.Reply{Verdict: wire.Busy}, busy: other}
	}
	// A copy without checksums is protected by its ctime alone, so it must not be written to.
	frozen := e != nil && (e.leaving || e.content().Unsummed() || e.holds >= maxHoldsForFill)
	if frozen || l.fault != nil || !diskAnswers || call.Right == wire.RightNone {
		return attempt{}
	}
	if other != nil {
		other.owner = s
		other.granted = time.Now()
		other.mayHaveWritten = true
		return s.grant(e, call)
	}

	b := &l.table.budget
	chunk := room{Bytes: b.dataCost(call.Version.ChunkLength(call.Chunk))}
	want := chunk
	if e == nil {
		chunk.Files = 1
		want = room{Bytes: chunk.Bytes + b.fileCost(len(call.Path), call.Version), Files: 1}
	}
	if !l.fitsLocked(want, disk, evicting) {
		return attempt{lacking: &want}
	}
	if e == nil {
		e = l.table.list(call.Path, store.Copy{ID: l.table.newID(), Version: call.Version})
		e.pinned = l.accounts.pins[call.Path] > 0
	}
	b.reserved = b.reserved.Plus(chunk)
	l.fills[fillKey{e, call.Chunk}] = &fill{owner: s, granted: time.Now(), room: chunk, done: make(chan struct{})}
	l.holdLocked(e)
	return s.grant(e, call)
}

// fitsLocked reports whether want fits beside the room that others are making or about to allocate.
func (l *Ledger) fitsLocked(want room, disk space, evicting bool) bool {
	if !evicting {
		want = want.Plus(l.evictor.earmarked)
	}
	disk.free.Bytes -= l.embargo.unallocated()
	return l.shortfallLocked(want, disk).None()
}

// resolve finds the entry that a call means. It gives nil if one has to be made, after dropping
// the copy of any other version.
func (s *session) resolve(call *wire.Call) (e *entry, exists bool) {
	l := s.ledger
	if call.ID != 0 {
		e = l.table.byID(call.ID)
		return e, e != nil && !e.broken && e.content().Version == call.Version
	}
	e = l.table.find(call.Path)
	if e != nil && e.content().Version != call.Version {
		l.dropLocked(e)
		return nil, true
	}
	return e, true
}

func (s *session) grant(e *entry, call *wire.Call) attempt {
	s.introduce(e, call)
	return attempt{reply: wire.Reply{Verdict: wire.Granted, ID: e.id, Chunk: call.Chunk, Empty: e.content().Bytes() == 0}}
}

// introduce describes an entry to a client that does not know it, or may have missed news of it.
func (s *session) introduce(e *entry, call *wire.Call) {
	if !e.unlisted && (call.ID == 0 || !s.watches(e)) {
		s.watched[e.dir.path] = struct{}{}
		s.describe(e)
	}
}

// finishFill applies an outcome. It may come late: after the fill was given to another client, or
// from a fill that an earlier ledger granted. Every fill of a chunk writes the same bytes.
func (s *session) finishFill(outcome wire.Outcome) {
	l := s.ledger
	e := l.table.byID(outcome.ID)
	if e == nil {
		if outcome.Stored || outcome.Errno != 0 { // The late write may have made the file again.
			l.table.addStray(outcome.ID, store.ChunkSize)
		}
		return
	}
	key := fillKey{e, outcome.Chunk}
	f := l.fills[key]
	if f != nil && f.owner != s {
		return
	}
	inRange := outcome.Chunk >= 0 && outcome.Chunk < e.content().Version.Chunks()
	if outcome.Stored && inRange && !e.content().Unsummed() && !e.content().Has(outcome.Chunk) {
		l.table.addChunk(e, outcome.Chunk, outcome.Sum)
		if e.content().Whole() {
			l.announceLocked(e, s)
		}
	}
	if f != nil {
		f.mayHaveWritten = f.mayHaveWritten || outcome.Errno != 0
		l.endFillLocked(key, f)
	}
}

// endFillLocked turns a reservation into a charge, or gives it back.
func (l *Ledger) endFillLocked(key fillKey, f *fill) {
	b := &l.table.budget
	stored := key.entry.content().Has(key.chunk)
	b.reserved = b.reserved.Minus(f.room)
	if stored || f.mayHaveWritten {
		b.written = b.written.Plus(f.room)
	}
	if !stored && f.mayHaveWritten {
		l.table.addWaste(key.entry, f.room.Bytes)
	}
	delete(l.fills, key)
	close(f.done)
	l.releaseLocked(key.entry)
}
