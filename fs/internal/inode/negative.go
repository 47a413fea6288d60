package inode

import "stagefs/fs/internal/journal"

// maxNegative bounds the missing names that the kernel is allowed to remember.
const maxNegative = 250_000

// NegativeDentries are the names that the kernel remembers as missing. They are kept so that an
// exclusive lock can make it forget them. Only additions are journalled: one too many is harmless.
type NegativeDentries struct {
	clock Clock
	log   *journal.Log
	pace  func()
	until map[Key]Instant
}

// Add reports whether the kernel may remember that a name is missing.
func (all *NegativeDentries) Add(key Key) bool {
	if len(all.until) >= maxNegative {
		return false
	}
	now := all.clock.Now()
	all.until[key] = now + all.clock.Remaining(now)
	all.log.Record(journal.NegativeDentry, key.fields)
	return true
}

func (all *NegativeDentries) remove(key Key) { delete(all.until, key) }

func (all *NegativeDentries) takeAll() (keys []Key) {
	taken := all.until
	all.until = map[Key]Instant{}
	for key := range taken {
		keys = append(keys, key)
		all.pace()
	}
	return keys
}

// Tidy forgets the names whose TTL has run out. It is paced.
func (all *NegativeDentries) Tidy() {
	for key, until := range all.until {
		if until < all.clock.Now() {
			delete(all.until, key)
		}
		all.pace()
	}
}

func (all *NegativeDentries) replay(f *journal.Fields) {
	var key Key
	key.fields(f)
	all.until[key] = all.clock.Remaining(0)
}

func (all *NegativeDentries) snapshot() {
	for key := range all.until {
		all.log.Record(journal.NegativeDentry, key.fields)
		all.pace()
	}
}
