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
	applyEach(s, report.Unwatched, func(path string) { delete(s.watched, path) })
	if report.Left {
		l.dismissLocked(s.account)
	}
	applyEach(s, report.Touched, func(id uint64) {
		if e := l.table.byID(id); e != nil {
			e.sourceRead = store.DayOf(time.Now())
			l.table.markUnsaved(e)
		}
	})
	applyEach(s, report.Uses, s.applyUse)
	applyEach(s, report.Outdated, func(id uint64) { l.dropLocked(l.table.byID(id)) })
	applyEach(s, report.Forgets, func(path string) { l.dropLocked(l.table.find(path)) })
	applyEach(s, report.Keeps, func(path string) {
		if e := l.table.find(path); e != nil {
			s.use(e, true)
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
		e := s.investigate(suspect)
		if store.DiskFailed(suspect.Errno) {
			fault = suspect.Errno
		} else if e != nil && suspect.Errno == syscall.ENOENT {
			missing = append(missing, e.path())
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
func (s *session) investigate(suspect wire.Suspect) (dropped *entry) {
	e := s.ledger.table.byID(suspect.ID)
	if e == nil {
		return nil
	}
	outOfDate := suspect.Errno == 0 && !e.content().Has(suspect.Chunk)
	if outOfDate && !e.unlisted {
		s.describe(e)
		return nil
	}
	expected := e.unlisted || e.leaving
	s.ledger.condemnLocked(e)
	if expected {
		return nil
	}
	return e
}

func (s *session) applyUse(use wire.Use) {
	e := s.ledger.table.byID(use.ID)
	if e == nil {
		return
	}
	s.use(e, use.Used)
	if use.Used {
		s.askForTouch(e)
	}
	s.setHeld(e, use.Held)
}

func (s *session) use(e *entry, byMount bool) {
	t := s.ledger.table
	if byMount {
		e.users |= s.ledger.accounts.userBit(s.account)
	}
	t.policy.Remove(e.slot) // Even if no live mount has used it, it becomes the last of the abandoned to go.
	t.rank(e)
}

// askForTouch has the client read a source that a purge by access time might otherwise take for unused.
func (s *session) askForTouch(e *entry) {
	unreadFor := int(store.DayOf(s.heard)) - int(e.sourceRead)
	if unreadFor < touchAfterDays || e.unlisted || e.content().Bytes() == 0 || len(s.outbox.Touches) >= maxTouches {
		return
	}
	s.outbox.Touches = append(s.outbox.Touches, wire.Touch{ID: e.id, Path: e.path(), Version: e.content().Version})
	s.wake()
}

// noteSound lets every client give the copy to passthrough, for as long as this ledger lives.
func (s *session) noteSound(sound wire.Sound) {
	l := s.ledger
	e := l.table.byID(sound.ID)
	if e == nil || l.table.soundAt[e] == sound.Ctime {
		return
	}
	l.table.soundAt[e] = sound.Ctime
	l.announceLocked(e, s)
}
