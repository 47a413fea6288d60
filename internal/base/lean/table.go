// Package lean has a hash table for the things of which there is one for every cached file.
// It stores only a pointer to each, where a map would store its key again: a million files
// take about 90 MB less.
package lean

import (
	"hash/maphash"
	"iter"
)

// Keyer gives a value's key, which must not change while the value is in a table.
// Its zero value is used.
type Keyer[K comparable, V any] interface{ Key(*V) K }

// Table is a set of values with distinct keys. The zero value is empty.
type Table[K comparable, V any, F Keyer[K, V]] struct {
	// Each rebuild takes a new seed. After deletions in the order of All, the keys that are left have
	// similar hashes under the old one, and would crowd into one part of a smaller table.
	seed  maphash.Seed
	slots []*V
	tags  []uint8 // neverUsed, vacated, or some bits of the hash
	count int
	taken int // slots that are in use or vacated
}

// The tags of a slot without a value. A search ends at one that was never used, and passes a vacated one.
const (
	neverUsed = iota
	vacated
)

// start returns a key's tag, and the first slot in which it may be.
func (t *Table[K, V, F]) start(key K) (tag uint8, at int) {
	hash := maphash.Comparable(t.seed, key)
	// Setting that bit keeps the tag above vacated. The product scales the low half of the hash to
	// the table's size without a division.
	return uint8(hash>>56) | 2, int(uint64(uint32(hash)) * uint64(len(t.slots)) >> 32)
}

func (t *Table[K, V, F]) next(at int) int {
	if at+1 == len(t.slots) {
		return 0
	}
	return at + 1
}

func (t *Table[K, V, F]) find(key K) int {
	if t.count == 0 {
		return -1
	}
	var keyer F
	for tag, at := t.start(key); t.tags[at] != neverUsed; at = t.next(at) {
		if t.tags[at] == tag && keyer.Key(t.slots[at]) == key {
			return at
		}
	}
	return -1
}

// Get returns the value with that key, or nil.
func (t *Table[K, V, F]) Get(key K) *V {
	if at := t.find(key); at >= 0 {
		return t.slots[at]
	}
	return nil
}

// Add stores a value whose key is not in the table.
func (t *Table[K, V, F]) Add(value *V) {
	if 5*(t.taken+1) > 4*len(t.slots) {
		t.rebuild()
	}
	var keyer F
	tag, at := t.start(keyer.Key(value))
	for t.tags[at] > vacated {
		at = t.next(at)
	}
	if t.tags[at] == neverUsed {
		t.taken++
	}
	t.slots[at], t.tags[at] = value, tag
	t.count++
}

// rebuild moves the values into new slots, about half of which stay free.
func (t *Table[K, V, F]) rebuild() {
	old, size := t.slots, 2*t.count+4
	*t = Table[K, V, F]{seed: maphash.MakeSeed(), slots: make([]*V, size), tags: make([]uint8, size)}
	for _, value := range old {
		if value != nil {
			t.Add(value)
		}
	}
}

// Delete removes the value with that key, if there is one.
func (t *Table[K, V, F]) Delete(key K) {
	if at := t.find(key); at >= 0 {
		t.slots[at], t.tags[at] = nil, vacated
		t.count--
	}
}

// Len is the number of values.
func (t *Table[K, V, F]) Len() int { return t.count }

// All yields every value. The table may change between two steps: a value that is in it throughout
// is yielded once, and one that is added or deleted meanwhile may or may not be.
func (t *Table[K, V, F]) All() iter.Seq[*V] {
	return func(yield func(*V) bool) {
		for _, value := range t.slots { // A rebuild leaves this slice as it was.
			if value != nil && !yield(value) {
				return
			}
		}
	}
}
