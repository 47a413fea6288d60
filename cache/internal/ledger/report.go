package ledger

import (
	"errors"
	"hash/maphash"
	"slices"
	"syscall"
	"time"

	"stagefs/cache/internal/store"
	"stagefs/cache/internal/wire"
)

const (
	touchAfterDays = 7
	// maxTouches bounds one frame's requests. The rest are made again at later uses.
	maxTouches = 8192
)

var missSeed = maphash.MakeSeed()

func missKey(path string) uint64 { return maphash.String(missSeed, path) }

// applyEach applies a report's notes at a pace, for as long as the session lives.
func applyEach[T any](s *session, notes []T, apply func(T)) {
	if len(notes) == 0 {
		return
	}
	for note := range paced(s.ledger, slices.Values(notes)) {
		if s.ended {
			return
		}
		apply(note)
	}
}

// apply takes the lock itself.
func (s *session) apply(report *wire.Report) {
	l := s.ledger
	var fault error
	var missing []string
	l.lock()
	s.heard = time.Now()
	if report.Left {
		l.dismissLocked(s.account)
	}
	applyEach(s, report.Touched, func(id uint64) {
		if it := l.table.ids.Get(id); it != nil {
			it.Value.sourceRead = store.DayOf(time.Now())
			l.table.markUnsaved(it)
		}
	})
	applyEach(s, report.Uses, s.applyUse)
	applyEach(s, report.Outdated, func(id uint64) { l.dropLocked(l.table.ids.Get(id)) })
	applyEach(s, report.Forgets, func(path string) { l.dropLocked(l.table.find(path)) })
	applyEach(s, report.Keeps, func(path string) {
		if it := l.table.find(path); it != nil {
			s.use(it, true)
		}
	})
	applyEach(s, report.Pins, func(pin wire.Pin) { l.pinLocked(s.account, pin) })
	applyEach(s, report.Outcomes, func(outcome wire.Outcome) {
		s.finishFill(outcome)
		if stopsCaching(outcome.Errno) {
			fault = outcome.Errno
		}
	})
	applyEach(s, report.Sound, s.noteSound)
	applyEach(s, report.Suspects, func(suspect wire.Suspect) {
		it := s.investigate(suspect)
		if store.DiskFailed(suspect.Errno) {
			fault = suspect.Errno
		} else if it != nil && suspect.Errno == syscall.ENOENT {
			missing = append(missing, it.Value.path())
		}
	})
	applyEach(s, report.Misses, func(path string) { l.table.policy.Miss(missKey(path)) })
	applyEach(s, report.Promises, func(promise wire.Promise) { l.keepPromiseLocked(s.account, promise) })
	declares := report.Declared && !s.ended
	if declares {
		l.embargo.declared(s.account.id)
	}
	l.endInheritedPinsLocked()
	l.unlock()

	if declares {
		go markDeclared(&l.dir, s.account.id)
	}
	if fault != nil {
		l.setFault(fault)
	}
	for _, path := range missing {
		l.options.Log.Warn("a cached copy is damaged, so the origin is read", "file", path, "cause", "another program removed it")
	}
}

// stopsCaching reports whether a write's error is about the disk, and not about one file or process.
func stopsCaching(errno syscall.Errno) bool {
	return errno != 0 && !store.Transient(errno) && !errors.Is(errno, syscall.EFBIG) && !errors.Is(errno, syscall.ENOENT)
}

// investigate drops a copy that a client could not read, and returns it if it was listed. The client
// may instead be out of date: after a crash, a ledger lacks the last chunks that its predecessor knew.
func (s *session) investigate(suspect wire.Suspect) (dropped *item) {
	it := s.ledger.table.ids.Get(suspect.ID)
	if it == nil {
		return nil
	}
	e := &it.Value
	outOfDate := suspect.Errno == 0 && !e.Has(suspect.Chunk)
	if outOfDate && !e.unlisted {
		s.describe(it)
		return nil
	}
	expected := e.unlisted || e.leaving
	s.ledger.condemnLocked(it)
	if expected {
		return nil
	}
	return it
}

func (s *session) applyUse(use wire.Use) {
	it := s.ledger.table.ids.Get(use.ID)
	if it == nil {
		return
	}
	s.use(it, use.Used)
	if use.Used {
		s.askForTouch(it)
	}
	s.setHeld(it, use.Held)
}

func (s *session) use(it *item, byMount bool) {
	t := s.ledger.table
	if byMount {
		it.Value.users |= s.ledger.accounts.userBit(s.account)
	}
	t.policy.Remove(it) // Even if no live mount has used it, it becomes the last of the abandoned to go.
	t.rank(it)
}

// askForTouch has the client read a source that a purge by access time might otherwise take for unused.
func (s *session) askForTouch(it *item) {
	e := &it.Value
	unreadFor := int(store.DayOf(s.heard)) - int(e.sourceRead)
	if unreadFor < touchAfterDays || e.unlisted || e.Bytes() == 0 || len(s.outbox.Touches) >= maxTouches {
		return
	}
	s.outbox.Touches = append(s.outbox.Touches, wire.Touch{ID: e.ID, Path: e.path(), Version: e.Version})
	s.wake()
}

// noteSound lets every client give the copy to passthrough, for as long as this ledger lives.
func (s *session) noteSound(sound wire.Sound) {
	l := s.ledger
	it := l.table.ids.Get(sound.ID)
	if it == nil || l.table.soundAt[it] == sound.Ctime {
		return
	}
	l.table.soundAt[it] = sound.Ctime
	l.announceLocked(it, s)
}
