// Package lean has containers for the things of which there is one for every cached file.
package lean

import (
	"hash/maphash"
	"iter"
)

// Keyer gives a value's key, which must not change while the value is in a set.
type Keyer[K comparable, V any] interface{ Key(V) K }

// Table is a [Set] of pointers.
type Table[K comparable, V any, F Keyer[K, *V]] = Set[K, *V, F]

// Set is a hash table of values with distinct keys. It stores only the values, where a map would
// store each key again. The zero value is empty.
type Set[K comparable, V any, F Keyer[K, V]] struct {
	// Keyer needs setting only if its zero value does not do.
	Keyer F

	// Each rebuild takes a new seed. After deletions in the order of All, the keys that are left have
	// similar hashes under the old one, and would crowd into one part of a smaller table.
	seed  maphash.Seed
	slots []V
	tags  []uint8 // neverUsed, vacated, or some bits of the hash
	count int32
	taken int32 // slots that are in use or vacated
}

// The tags of a slot without a value. A search ends at one that was never used, and passes a vacated one.
const (
	neverUsed = iota
	vacated
)

// minShrink is the fewest slots that are worth giving back.
const minShrink = 32

// start returns a key's tag, and the first slot in which it may be.
func (t *Set[K, V, F]) start(key K) (tag uint8, at int) {
	hash := maphash.Comparable(t.seed, key)
	// Setting that bit keeps the tag above vacated. The product scales the low half of the hash to
	// the table's size without a division.
	return uint8(hash>>56) | 2, int(uint64(uint32(hash)) * uint64(len(t.slots)) >> 32)
}

func (t *Set[K, V, F]) next(at int) int {
	if at+1 == len(t.slots) {
		return 0
	}
	return at + 1
}

func (t *Set[K, V, F]) find(key K) int {
	if t.count == 0 {
		return -1
	}
	for tag, at := t.start(key); t.tags[at] != neverUsed; at = t.next(at) {
		if t.tags[at] == tag && t.Keyer.Key(t.slots[at]) == key {
			return at
		}
	}
	return -1
}

// Get returns the value with that key, or the zero value.
func (t *Set[K, V, F]) Get(key K) (value V) {
	if at := t.find(key); at >= 0 {
		return t.slots[at]
	}
	return value
}

// Add stores a value whose key is not in the set.
func (t *Set[K, V, F]) Add(value V) {
	if 8*int(t.taken+1) > 7*len(t.slots) {
		t.rebuild()
	}
	tag, at := t.start(t.Keyer.Key(value))
	for t.tags[at] > vacated {
		at = t.next(at)
	}
	if t.tags[at] == neverUsed {
		t.taken++
	}
	t.slots[at], t.tags[at] = value, tag
	t.count++
}

// Put stores a value, in place of any that has its key.
func (t *Set[K, V, F]) Put(value V) {
	if at := t.find(t.Keyer.Key(value)); at >= 0 {
		t.slots[at] = value
		return
	}
	t.Add(value)
}

// rebuild moves the values into new slots, a third of which stay free.
func (t *Set[K, V, F]) rebuild() {
	old := t.All()
	size := t.Len() + t.Len()/2 + 3
	*t = Set[K, V, F]{Keyer: t.Keyer, seed: maphash.MakeSeed(), slots: make([]V, size), tags: make([]uint8, size)}
	for value := range old {
		t.Add(value)
	}
}

// Delete removes the value with that key, if there is one.
func (t *Set[K, V, F]) Delete(key K) {
	at := t.find(key)
	if at < 0 {
		return
	}
	var none V
	t.slots[at], t.tags[at] = none, vacated
	t.count--
	if len(t.slots) >= minShrink && t.Len() < len(t.slots)/8 {
		t.rebuild()
	}
}

// Len is the number of values.
func (t *Set[K, V, F]) Len() int { return int(t.count) }

// All yields every value. The set may change between two steps: a value that is in it throughout
// is yielded once, and one that is added, replaced or deleted meanwhile may or may not be.
func (t *Set[K, V, F]) All() iter.Seq[V] {
	slots, tags := t.slots, t.tags // A rebuild leaves these as they were.
	return func(yield func(V) bool) {
		for at := range tags {
			if tags[at] > vacated && !yield(slots[at]) {
				return
			}
		}
	}
}
