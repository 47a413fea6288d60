package cache

import (
	"slices"
	"sync/atomic"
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
	counters *Counters
	bit      int

	// Guarded by Cache.mu.
	ahead  int // fetches that nobody has asked for yet
	kept   int // chunks in memory for want of room
	pinned map[*item]struct{}
}

// NewUser adds a user.
func (c *Cache) NewUser(counters *Counters) *User {
	c.mu.Lock()
	defer c.mu.Unlock()
	bit := slices.Index(c.users[:], slices.Min(c.users[:]))
	c.users[bit]++
	return &User{cache: c, counters: counters, bit: bit, pinned: map[*item]struct{}{}}
}

// Close ends the user's pins and its hold on what it used.
func (u *User) Close() {
	c := u.cache
	c.lock()
	defer c.mu.Unlock()
	for it := range u.pinned {
		u.unpin(it)
	}
	if c.users[u.bit]--; c.users[u.bit] > 0 {
		return
	}
	for it := range c.under("/") {
		if it.Value.users == 1<<u.bit {
			it.Value.users = 0
			c.rank(it)
		}
		it.Value.users &^= 1 << u.bit
	}
}

// Keep marks a path's copy as used by this user, and with pin keeps it until the user closes.
func (u *User) Keep(path string, pin bool) {
	c := u.cache
	c.lock()
	defer c.mu.Unlock()
	it := c.find(path)
	if it == nil {
		return
	}
	it.Value.users |= 1 << u.bit
	if pin {
		u.pin(it)
	}
	c.rank(it)
}

func (u *User) pin(it *item) {
	if _, pinned := u.pinned[it]; !pinned {
		u.pinned[it] = struct{}{}
		it.Value.pins++
	}
}

// Unpin ends this user's pin on a path's copy.
func (u *User) Unpin(path string) {
	u.cache.lock()
	defer u.cache.mu.Unlock()
	if it := u.cache.find(path); it != nil {
		u.unpin(it)
	}
}

func (u *User) unpin(it *item) {
	if _, pinned := u.pinned[it]; pinned {
		delete(u.pinned, it)
		it.Value.pins--
		u.cache.rank(it)
	}
}

// Has reports whether all of that version is cached.
func (u *User) Has(path string, version Version) bool {
	u.cache.lock()
	defer u.cache.mu.Unlock()
	it := u.cache.find(path)
	return it != nil && it.Value.version == version && it.Value.partial == nil
}
