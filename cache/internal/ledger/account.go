package ledger

import (
	"maps"
	"slices"
	"time"

	"stagefs/cache/internal/wire"
)

const noBit = -1

// account is what belongs to a mount, and so outlives a killed server.
type account struct {
	id           string
	hasDirectory bool
	sessions     int
	left         time.Time // when its last session ended

	bit      int // its place in entry.users, or noBit while it has used nothing
	pins     map[string]struct{}
	promises map[int]wire.Promise
}

func (a *account) leave() {
	a.sessions--
	a.left = time.Now()
}

// accounts is all mounts, and the totals over them.
type accounts struct {
	byID         map[string]*account
	sharers      [64]int        // how many accounts have each bit of entry.users
	pins         map[string]int // how many accounts pin each path
	scratchBytes int64
	owed         room // promised to scratches, and not held by their ballasts
	elastic      int  // how many scratches have no size
}

func newAccounts() accounts { return accounts{byID: map[string]*account{}, pins: map[string]int{}} }

func (all *accounts) join(id string, hasDirectory bool) *account {
	a := all.byID[id]
	if a == nil {
		a = &account{id: id, bit: noBit, pins: map[string]struct{}{}, promises: map[int]wire.Promise{}}
		all.byID[id] = a
	}
	a.hasDirectory = hasDirectory
	a.sessions++
	return a
}

// userBit is an account's bit of entry.users. At its first use it gets the least shared one.
func (all *accounts) userBit(a *account) uint64 {
	if a.bit == noBit {
		a.bit = slices.Index(all.sharers[:], slices.Min(all.sharers[:]))
		all.sharers[a.bit]++
	}
	return 1 << a.bit
}

// setPromise replaces what is known of one scratch.
func (all *accounts) setPromise(a *account, promise wire.Promise) {
	owedTo := func(p wire.Promise) room {
		return room{Bytes: max(0, p.Lacking), Files: max(0, p.FileLimit-p.FilesUsed)}
	}
	old := a.promises[promise.Number]
	all.scratchBytes -= old.Bytes
	all.owed = all.owed.Minus(owedTo(old))
	if old.Elastic {
		all.elastic--
	}
	delete(a.promises, promise.Number)
	if !promise.Ended {
		a.promises[promise.Number] = promise
		all.scratchBytes += promise.Bytes
		all.owed = all.owed.Plus(owedTo(promise))
		if promise.Elastic {
			all.elastic++
		}
	}
}

// dismissLocked ends an account's uses. What no other live mount has used is then the first to be evicted.
func (l *Ledger) dismissLocked(a *account) {
	bit := a.bit
	if bit == noBit {
		return
	}
	a.bit = noBit
	if l.accounts.sharers[bit] == 1 {
		for e := range l.underLocked("/") {
			wasUsed := e.users != 0
			e.users &^= 1 << bit
			if wasUsed && e.users == 0 {
				l.table.rank(e)
			}
		}
	}
	l.accounts.sharers[bit]-- // Only now, or a new account could get a bit that is being cleared.
}

// pinLocked pins a path, so the pin also holds for a copy that is made later.
func (l *Ledger) pinLocked(a *account, pin wire.Pin) {
	counts := l.accounts.pins
	_, was := a.pins[pin.Path]
	switch {
	case pin.Pinned && !was:
		a.pins[pin.Path] = struct{}{}
		counts[pin.Path]++
	case was && !pin.Pinned:
		delete(a.pins, pin.Path)
		counts[pin.Path]--
	}
	if counts[pin.Path] == 0 {
		delete(counts, pin.Path)
	}
	if e := l.table.find(pin.Path); e != nil {
		l.table.setPinned(e, counts[pin.Path] > 0)
	}
}

// closeDeadAccounts ends the accounts of mounts that have ended. It takes the lock itself.
func (l *Ledger) closeDeadAccounts() {
	var absent []*account
	l.lock()
	for _, a := range l.accounts.byID {
		if a.sessions == 0 && (a.hasDirectory || time.Since(a.left) > accountGrace) {
			absent = append(absent, a)
		}
	}
	l.unlock()
	for _, a := range absent {
		live := mountIsLive(&l.dir, a.id)
		l.lock()
		if !live && a.sessions == 0 && l.accounts.byID[a.id] == a {
			l.closeAccountLocked(a)
		}
		l.unlock()
	}
}

func (l *Ledger) closeAccountLocked(a *account) {
	delete(l.accounts.byID, a.id)
	for number := range a.promises {
		l.keepPromiseLocked(a, wire.Promise{Number: number, Ended: true})
	}
	for path := range paced(l, maps.Keys(a.pins)) {
		l.pinLocked(a, wire.Pin{Path: path})
	}
	l.dismissLocked(a)
}
