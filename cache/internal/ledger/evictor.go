package ledger

import (
	"slices"
	"sync"
	"time"

	"stagefs/cache/internal/wire"
	"stagefs/evict"
	"stagefs/internal/sys/pace"
)

// evictor removes files. It picks victims under the ledger's lock, removes their files without it,
// and only then ends their charges. Its methods take the lock themselves.
type evictor struct {
	ledger *Ledger
	work   chan struct{} // there are doomed entries

	turn      sync.Mutex // one eviction at a time, so that each sees the room that the last one made
	lingering []*entry   // doomed, but still open somewhere; guarded by turn
	earmarked room       // what the holder of turn is making room for; guarded by Ledger.mu
	// overruledInVain keeps a job on a full disk from having the siblings asked at every write. It is guarded by turn.
	overruledInVain time.Time
}

func (v *evictor) wake() {
	select {
	case v.work <- struct{}{}:
	default:
	}
}

// takeTurn keeps other fills from taking the room that the caller is about to make. The doomed
// go first, since their room costs nobody anything.
func (v *evictor) takeTurn(want room) {
	v.turn.Lock()
	l := v.ledger
	l.lock()
	v.earmarked = want
	doomed := l.table.doomed
	l.table.doomed = nil
	l.unlock()
	v.remove(doomed)
}

func (v *evictor) endTurn() {
	v.ledger.lock()
	v.earmarked = room{}
	v.ledger.unlock()
	v.turn.Unlock()
}

// reap removes the files of the doomed and the useless trees, and tries again those that were open the last time.
func (v *evictor) reap() {
	v.takeTurn(room{})
	defer v.endTurn()
	lingering := v.lingering
	v.lingering = nil
	v.remove(lingering)
	v.reapTrees()
}

// removal counts what remove did.
type removal struct {
	freed room
	bytes int64 // of the files' content
	open  int64
}

// remove takes entries that are marked as leaving. One whose file is open somewhere stays: a client
// reports its holds late, and a passthrough mapping outlives its hold. The caller has the turn.
func (v *evictor) remove(leaving []*entry) (done removal) {
	l := v.ledger
	for _, e := range leaving {
		gone := l.dir.RemoveIdle(e.id)
		l.lock()
		t := l.table
		switch {
		case gone:
			done.freed = done.freed.Plus(t.yield(e))
			done.bytes += e.content().Bytes()
			l.condemnLocked(e)
			l.endHoldsLocked(e)
			t.unbook(e)
		case e.unlisted:
			done.open++
			v.lingering = append(v.lingering, e)
		default:
			done.open++
			e.leaving = false
			if e.idle() {
				t.policy.Use(e.slot)
			}
		}
		l.unlock()
	}
	return done
}

// endHoldsLocked ends the holds that came while an entry's file was being removed.
func (l *Ledger) endHoldsLocked(e *entry) {
	if e.holds == 0 {
		return
	}
	for s := range l.sessions {
		s.setHeld(e, false)
	}
}

// pickLocked lists up to pace.StepsPerLock victims in order, until they cover short.
func (v *evictor) pickLocked(short room, claim evict.Claim) (victims []*entry, covered bool) {
	l := v.ledger
	if !v.mayEvictLocked() {
		return nil, short.None()
	}
	for slot := range l.table.policy.Victims(claim) {
		if short.None() || len(victims) == pace.StepsPerLock {
			break
		}
		e := l.table.array.at(slot)
		victims = append(victims, e)
		short = short.Minus(l.table.yield(e))
	}
	return victims, short.None()
}

// evict picks a tree or one batch of victims for a shortfall and removes them. With allOrNothing it takes
// none unless they are enough. It reports whether there were any. The caller has the turn.
func (v *evictor) evict(shortLocked func() room, claim evict.Claim, allOrNothing bool) (freed room, tried bool) {
	l := v.ledger
	l.lock()
	short := shortLocked()
	victims, covered := v.pickLocked(short, claim)
	if allOrNothing && !covered && len(victims) < pace.StepsPerLock {
		victims = nil
	}
	if t, found := v.treeFirstLocked(victims); found && !short.None() && v.mayEvictLocked() {
		l.unlock()
		freed, _ = v.removeTree(t)
		v.count(freed)
		return freed, true
	}
	for _, e := range victims {
		e.leaving = true
		l.table.rank(e)
	}
	l.unlock()
	freed = v.remove(victims).freed
	v.count(freed)
	return freed, len(victims) > 0
}

func (v *evictor) count(freed room) {
	v.ledger.lock()
	defer v.ledger.unlock()
	v.ledger.evicted += freed.Files
}

func (v *evictor) mayEvictLocked() bool { return v.ledger.fault == nil && !v.ledger.embargo.inForce() }

// displace evicts for a fill, if its claim covers all that it wants. The caller has the turn.
func (v *evictor) displace(want room, disk space, claim evict.Claim) (freed room, tried bool) {
	return v.evict(func() room { return v.ledger.shortfallLocked(want, disk) }, claim, true)
}

// cover evicts until a shortfall is covered or nothing more can go, and returns what is still
// lacking. The caller has the turn.
func (v *evictor) cover(disk space, shortLocked func(space) room) room {
	l := v.ledger
	l.lock()
	claim := l.table.policy.Now()
	l.unlock()
	for tried := true; tried && !l.isClosing(); {
		var freed room
		freed, tried = v.evict(func() room { return shortLocked(disk) }, claim, false)
		disk.free = disk.free.Plus(freed)
	}
	l.lock()
	defer l.unlock()
	return shortLocked(disk)
}

// coverNow is cover after a new look at the disk. On a disk that fails, nothing counts as lacking.
func (v *evictor) coverNow(shortLocked func(space) room) room {
	disk, err := v.ledger.look()
	if err != nil {
		return room{}
	}
	return v.cover(disk, shortLocked)
}

// makeWay is coverNow or overrule for a caller that does not have the turn.
func (v *evictor) makeWay(outranks bool, shortLocked func(space) room) {
	v.takeTurn(room{})
	defer v.endTurn()
	if !outranks || time.Since(v.overruledInVain) < absenceLimit {
		v.coverNow(shortLocked)
	} else if !v.overrule(shortLocked).None() {
		v.overruledInVain = time.Now()
	}
}

// evictIdle drops those of the entries that are not in use.
func (v *evictor) evictIdle(ids []uint64) (tally wire.Evicted) {
	l := v.ledger
	v.reap()
	for batch := range slices.Chunk(ids, pace.StepsPerLock) {
		v.takeTurn(room{})
		var victims []*entry
		l.lock()
		for _, id := range batch {
			switch e := l.table.listedByID(id); {
			case e == nil || e.leaving || l.isClosing():
			case e.idle():
				e.leaving = true
				l.table.rank(e)
				victims = append(victims, e)
			default:
				tally.InUse++
			}
		}
		l.unlock()
		done := v.remove(victims)
		v.endTurn()
		tally.Files += done.freed.Files
		tally.Bytes += done.bytes
		tally.InUse += done.open
	}
	_, _ = l.look() // So that the next State shows the room.
	return tally
}
