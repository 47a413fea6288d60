package cache

import (
	"maps"
	"slices"
	"sync/atomic"

	"stagefs/cache/internal/wire"
)

// Counters count the bytes that a user's readers moved.
type Counters struct {
	Hit, Miss atomic.Int64 // given to readers: cached before they came, or fetched for them
	Fetched   atomic.Int64 // read from sources
	Bypassed  atomic.Int64 // the part of Fetched that there was no room to keep
}

// User is one mount. What it has used outranks what no live user has, and it has its own
// allowance for reading ahead, so that a hung source holds up nobody else.
type User struct {
	cache    *Cache
	view     *view
	counters *Counters
	number   int

	// Guarded by view.mu.
	bit    wire.Users // 0 once closed
	ahead  int        // fetches that nobody has asked for yet
	kept   int        // chunks in memory for want of room
	pinned map[string]struct{}
}

// NewUser adds a user.
func (c *Cache) NewUser(counters *Counters) *User {
	v := c.view
	v.mu.Lock()
	defer v.mu.Unlock()
	number := slices.Index(v.sharers[:], slices.Min(v.sharers[:]))
	v.sharers[number]++
	return &User{cache: c, view: v, counters: counters, number: number, bit: 1 << number, pinned: map[string]struct{}{}}
}

// Close ends the user's pins and its hold on what it used.
func (u *User) Close() {
	v := u.view
	v.mu.Lock()
	bit := u.bit
	if bit == 0 {
		v.mu.Unlock()
		return
	}
	u.bit = 0
	v.stopTouchingLocked(u)
	for path := range pacedLocked(v, maps.Keys(u.pinned)) {
		delete(u.pinned, path)
		v.pinLocked(path, -1)
	}
	if v.sharers[u.number] == 1 {
		v.eachLocked(func(e *entry) { e.users &^= bit }, func(p *packed) { p.removeUser(bit) })
		for e := range v.open {
			e.users &^= bit
		}
		for _, e := range v.outbox.entries {
			e.users &^= bit
		}
		for i := range v.outbox.report.Uses {
			v.outbox.report.Uses[i].Users &^= bit
		}
		for i := range v.outbox.report.Keeps {
			v.outbox.report.Keeps[i].Users &^= bit
		}
		v.outbox.report.Left |= bit
	}
	v.sharers[u.number]--
	v.mu.Unlock()
	v.link.Sync()
}

// Declared says that the mount with that id has opened, kept and pinned again all that its last
// process had. A new ledger evicts nothing until every live mount has said so, or it has waited long.
func (u *User) Declared(mount string) { u.view.declare(mount) }

// Keep marks a path's copy as used by this user, and with pin keeps it until the user closes.
func (u *User) Keep(path string, pin bool) {
	v := u.view
	v.load(path)
	v.mu.Lock()
	defer v.mu.Unlock()
	if u.bit == 0 {
		return
	}
	if e := v.findLocked(path); e != nil {
		e.users |= u.bit
		v.reportLocked(e)
		v.packLocked(e)
	} else { // The ledger may still know a copy: it announces only whole ones.
		v.outbox.report.Keeps = appendHint(v.outbox.report.Keeps, wire.Keep{Path: path, Users: u.bit})
		v.link.FlushSoon()
	}
	if _, already := u.pinned[path]; pin && !already {
		u.pinned[path] = struct{}{}
		v.pinLocked(path, +1)
		v.link.Flush()
	}
}

// Unpin ends this user's pin on a path's copy.
func (u *User) Unpin(path string) {
	v := u.view
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, pinned := u.pinned[path]; pinned {
		delete(u.pinned, path)
		v.pinLocked(path, -1)
	} else if v.outbox.pins[path] == 0 { // The pin may be from the mount's last process.
		v.outbox.report.Pins = appendHint(v.outbox.report.Pins, wire.Pin{Path: path})
	}
}

// Load makes Has and Open know what is cached of a path's directory. The first time, it asks the
// ledger and may wait, but not for long.
func (u *User) Load(path string) { u.view.load(path) }

// Has reports whether all of that version is known to be cached. See [User.Load].
func (u *User) Has(path string, version Version) bool {
	cached, whole := u.Version(path)
	return whole && cached == version
}

// Version returns the version of a path's whole copy, if one is known. See [User.Load].
func (u *User) Version(path string) (Version, bool) {
	version, whole := u.view.wholeVersion(path)
	return Version(version), whole
}
