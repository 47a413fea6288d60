package ledger

import (
	"iter"
	"maps"
	"slices"

	"stagefs/cache/internal/wire"
)

// pageSize is how many copies of a long answer may wait in memory to be sent.
const pageSize = 2048

func (s *session) describe(e *entry) {
	record := e.record()
	s.tell(wire.Change{ID: e.id, Record: record.Encode(), SoundAt: s.ledger.table.soundAt[e]})
}

func (s *session) tellDropped(e *entry) { s.tell(wire.Change{ID: e.id, Path: e.path()}) }

func (s *session) watches(e *entry) bool {
	_, watched := s.watched[e.dir.path]
	return watched
}

func (s *session) setHeld(e *entry, held bool) {
	_, was := s.holds[e]
	switch {
	case held && !was:
		s.holds[e] = struct{}{}
		s.ledger.holdLocked(e)
	case was && !held:
		delete(s.holds, e)
		s.ledger.releaseLocked(e)
	}
}

// list describes a directory's copies, and has later changes to them sent too. Like the functions
// below, it takes the lock itself.
func (s *session) list(path string) {
	l := s.ledger
	l.lock()
	defer l.unlock()
	s.watched[path] = struct{}{}
	dir := l.table.dirs[path]
	if dir == nil {
		return
	}
	for e := range paced(l, dir.entries()) {
		s.describe(e)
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
		for _, found := range l.treesUnderLocked(path) {
			if !yield(found) {
				return
			}
		}
		for e := range l.underLocked(path) {
			bytes := e.content().Bytes()
			if bytes > 0 && !yield(wire.Copy{Path: e.path(), Bytes: bytes, Files: 1, Pinned: e.pinned}) {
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
	bytes := l.table.budget.used + l.forest.idle.Bytes - l.shortfallLocked(room{}, disk).Bytes
	for path := range paced(l, maps.Keys(l.accounts.pins)) {
		if e := l.table.find(path); e != nil {
			bytes -= e.content().Bytes()
		}
	}
	reply.Bytes = max(0, bytes)
	return reply
}

// Evict drops the copies and trees of those paths, unless they are in use. It holds upkeep, or a file that is
// open only to be synced would seem to be in use.
func (l *Ledger) Evict(paths []string) wire.Evicted {
	l.janitor.upkeep.Lock()
	defer l.janitor.upkeep.Unlock()
	var ids []uint64
	l.lock()
	for path := range paced(l, slices.Values(paths)) {
		if e := l.table.find(path); e != nil {
			ids = append(ids, e.id)
		}
	}
	l.unlock()
	named := func(path string) bool { return slices.Contains(paths, path) }
	done := l.evictor.evictTrees(func(t tree) bool { return slices.ContainsFunc(t.paths(), named) })
	done.Add(l.evictor.evictIdle(ids))
	return done
}

// Clean drops every copy and tree that is not in use, and shrinks the index to fit the rest.
func (l *Ledger) Clean() wire.Evicted {
	j := l.janitor
	j.upkeep.Lock()
	defer j.upkeep.Unlock()
	var ids []uint64
	l.lock()
	for e := range l.underLocked("/") {
		ids = append(ids, e.id)
	}
	l.unlock()
	done := l.evictor.evictTrees(func(tree) bool { return true })
	done.Add(l.evictor.evictIdle(ids))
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
