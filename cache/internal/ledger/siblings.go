package ledger

import (
	"time"

	"stagefs/cache/internal/store"
	"stagefs/internal/sys/await"
	"stagefs/internal/treedir"
)

// Siblings is the other caches on the disk. The ledger never calls it under its lock.
type Siblings interface {
	// Publish tells them this cache's size, and the unused bytes of its soft scratches.
	Publish(size treedir.Size, promised int64)
	// Others is what they hold, and the bytes that this cache must leave free for their jobs.
	Others() (held treedir.Size, promised int64)
	// CouldFree reports whether Shrink has a chance to free that much.
	CouldFree(lacking treedir.Size) bool
	// Shrink has them evict until that much more is free. It waits only for those that make progress.
	Shrink(lacking treedir.Size, pinsToo bool)
}

// alone is the Siblings of a cache that has a disk to itself.
type alone struct{}

func (alone) Publish(room, int64)   {}
func (alone) Others() (room, int64) { return room{}, 0 }
func (alone) CouldFree(room) bool   { return false }
func (alone) Shrink(room, bool)     {}

// share is a cache's part of the disk, as it tells its siblings or hears from them.
type share struct {
	held     room
	promised int64
}

func (l *Ledger) ownShare() share {
	l.lock()
	defer l.unlock()
	b := &l.table.budget
	return share{l.forest.charged.Plus(room{Bytes: b.spent(), Files: b.files}), l.accounts.owed.Bytes}
}

// defaultLimit is half of the open space for a cache that is alone. Each byte of a sibling takes two thirds
// of a byte off that. However many caches there are, they then take three quarters of the open space at
// most, and a newcomer still gets two thirds of what the others have left of that.
func defaultLimit(open, others int64) int64 { return max(0, open/2-others*2/3) }

// setLimitLocked measures the open space only until that gives the cache some room, so that the limit
// does not follow what jobs write to the disk.
func (l *Ledger) setLimitLocked(disk space) {
	b := &l.table.budget
	if l.options.Limit != nil {
		b.limit = l.options.Limit.Of(disk.total.Bytes)
		return
	}
	if defaultLimit(l.open, l.others.held.Bytes) < 2*store.ChunkSize {
		l.open = max(l.open, disk.free.Bytes+b.used+l.forest.charged.Bytes-l.forest.owed.Bytes+l.others.held.Bytes)
	}
	b.limit = defaultLimit(l.open, l.others.held.Bytes)
}

// hearSiblings takes the lock itself.
func (l *Ledger) hearSiblings() {
	held, promised := l.options.Siblings.Others()
	l.lock()
	defer l.unlock()
	l.others = share{held, promised}
}

// keepInTouch exchanges figures with the siblings at each tick while this cache changes, and else more rarely.
func (l *Ledger) keepInTouch() {
	var told share
	var toldAt time.Time
	for {
		if own := l.ownShare(); own != told || time.Since(toldAt) > saveEvery {
			told, toldAt = own, time.Now()
			l.options.Siblings.Publish(own.held, own.promised)
			l.hearSiblings()
		}
		if await.Closed(upkeepEvery, l.closing) {
			return
		}
	}
}

// GiveWay evicts until that much more is free on the disk, for a sibling's reservation that outranks this cache.
func (l *Ledger) GiveWay(lacking treedir.Size, pinsToo bool) {
	v := l.evictor
	before, err := l.look()
	if err != nil {
		return
	}
	v.takeTurn(room{})
	defer v.endTurn()
	v.readTrees()
	l.lock()
	l.embargo.since = time.Time{} // A prolog cannot wait for a suspended job to declare. Its open files stay anyway.
	l.unlock()
	shortLocked := func(disk space) room { return lacking.Minus(disk.free.Minus(before.free)) }
	if short := v.coverNow(shortLocked); pinsToo {
		v.evictPinned(short)
	}
}

// overrule is coverNow for a reservation that outranks pins and siblings. What is idle, here and then in
// the siblings, goes before anything that is pinned. The caller has the turn.
func (v *evictor) overrule(shortLocked func(space) room) room {
	siblings := v.ledger.options.Siblings
	short := v.coverNow(shortLocked)
	for _, free := range []func(room){
		func(short room) { siblings.Shrink(short, false) },
		v.evictPinned,
		func(short room) { siblings.Shrink(short, true) },
	} {
		if !short.None() {
			free(short)
			short = v.coverNow(shortLocked)
		}
	}
	return short
}

// evictPinned removes pinned copies that nobody has open. Their paths stay pinned, and so a later copy is
// too. The caller has the turn.
func (v *evictor) evictPinned(short room) {
	l := v.ledger
	l.lock()
	defer l.unlock()
	for e := range l.underLocked("/") {
		if short.None() || !v.mayEvictLocked() {
			break
		}
		if !e.pinned || e.holds > 0 || e.leaving {
			continue
		}
		e.leaving = true
		l.unlock()
		freed := v.remove([]*entry{e}).freed
		l.lock()
		l.evicted += freed.Files
		short = short.Minus(freed)
	}
}
