package ledger

import (
	"iter"
	"maps"
	"slices"

	"stagefs/cache/internal/wire"
)

// pageSize is how many copies of a long answer may wait in memory to be sent.
const pageSize = 2048

// answer runs on a goroutine of its own, so that a call that waits for the disk holds up no other.
// Like the other functions in this file, it takes the lock itself.
func (s *session) answer(call wire.Call) {
	l := s.ledger
	var reply wire.Reply
	switch call.Op {
	case wire.OpSync:
	case wire.OpList:
		s.list(call.Path)
	case wire.OpReserve:
		reply = s.reserve(&call)
	case wire.OpRoom:
		reply = l.roomForPrefetch()
	case wire.OpCopies:
		reply = s.copies(&call)
	case wire.OpEvict:
		reply.Evicted = l.Evict(call.Paths)
	case wire.OpSave:
		l.Save()
	case wire.OpPromise:
		reply = s.promise(call.Promise)
	case wire.OpMakeWay:
		l.evictor.makeWay(func(disk space) room { return l.diskShortfallLocked(room{call.Bytes, 1}, disk) })
	}
	reply.Seq = call.Seq
	l.lock()
	defer l.unlock()
	s.reply(reply)
}

// list describes a directory's copies, and has later changes to them sent too.
func (s *session) list(path string) {
	l := s.ledger
	l.lock()
	defer l.unlock()
	s.watched[path] = struct{}{}
	dir := l.table.dirs[path]
	if dir == nil {
		return
	}
	for it := range paced(l, dir.entries.All()) {
		if !it.Value.unlisted {
			s.describe(it)
		}
		if len(s.outbox.Changes) >= pageSize && !s.flush() {
			return
		}
	}
}

func (s *session) copies(call *wire.Call) wire.Reply {
	l := s.ledger
	l.lock()
	defer l.unlock()
	var page []wire.Copy
	for found := range l.copiesLocked(call.Path) {
		page = append(page, found)
		if len(page) < pageSize {
			continue
		}
		s.reply(wire.Reply{Seq: call.Seq, More: true, Copies: page})
		page = nil
		if !s.flush() {
			break
		}
	}
	return wire.Reply{Copies: page}
}

// Copies lists what is cached at and below path.
func (l *Ledger) Copies(path string) []wire.Copy {
	l.lock()
	defer l.unlock()
	return slices.Collect(l.copiesLocked(path))
}

func (l *Ledger) copiesLocked(path string) iter.Seq[wire.Copy] {
	return func(yield func(wire.Copy) bool) {
		for it := range l.underLocked(path) {
			e := &it.Value
			if e.Bytes() > 0 && !yield(wire.Copy{Path: e.path(), Bytes: e.Bytes(), Pinned: e.pinned}) {
				return
			}
		}
	}
}

// roomForPrefetch gives a claim on all that has not been used since now, and says how much the
// cache could hold beside what is pinned.
func (l *Ledger) roomForPrefetch() wire.Reply {
	l.awaitEmbargo()
	l.janitor.upkeep.Lock() // After a kill, there is no room until the directory has been looked through.
	defer l.janitor.upkeep.Unlock()
	disk, err := l.look()
	l.lock()
	defer l.unlock()
	reply := wire.Reply{Claim: wire.Claim{Issuer: l.table.issuer, Claim: l.table.policy.Now()}}
	if err != nil || l.fault != nil {
		return reply
	}
	bytes := l.table.budget.used - l.shortfallLocked(room{}, disk).bytes
	for path := range paced(l, maps.Keys(l.accounts.pins)) {
		if it := l.table.find(path); it != nil {
			bytes -= it.Value.Bytes()
		}
	}
	reply.Bytes = max(0, bytes)
	return reply
}

// Evict drops the copies of those paths, unless they are in use. It holds upkeep, or a file that is
// open only to be synced would seem to be in use.
func (l *Ledger) Evict(paths []string) wire.Evicted {
	l.janitor.upkeep.Lock()
	defer l.janitor.upkeep.Unlock()
	var items []*item
	l.lock()
	for path := range paced(l, slices.Values(paths)) {
		if it := l.table.find(path); it != nil {
			items = append(items, it)
		}
	}
	l.unlock()
	return l.evictor.evictIdle(items)
}

// Clean drops every copy that is not in use, and shrinks the index to fit the rest.
func (l *Ledger) Clean() wire.Evicted {
	j := l.janitor
	j.upkeep.Lock()
	defer j.upkeep.Unlock()
	l.lock()
	items := slices.Collect(l.underLocked("/"))
	l.unlock()
	done := l.evictor.evictIdle(items)
	if !l.isClosing() {
		j.outgrown = false
		j.removeEmptyShelves()
		j.dropIndex()
		j.repair()
		j.save(saveOptions{})
		j.measure()
	}
	return done
}
