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
	// New at each rebuild. Deleting in the order of All leaves keys that an old seed would crowd together.
	seed  maphash.Seed
	slots []*V
	tags  []uint8 // never, vacated, or some bits of the hash
	count int
	taken int // slots that are not never
}

const (
	never = iota
	vacated
)

// start returns a key's tag, and the first slot in which it may be.
func (t *Table[K, V, F]) start(key K) (tag uint8, at int) {
	hash := maphash.Comparable(t.seed, key)
	return uint8(hash>>56) | 2, int(uint64(uint32(hash)) * uint64(len(t.slots)) >> 32)
}

func (t *Table[K, V, F]) next(at int) int {
	if at++; at == len(t.slots) {
		return 0
	}
	return at
}

func (t *Table[K, V, F]) find(key K) int {
	if t.count == 0 {
		return -1
	}
	var keyer F
	for tag, at := t.start(key); t.tags[at] != never; at = t.next(at) {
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
		old, size := t.slots, 2*t.count+4
		*t = Table[K, V, F]{seed: maphash.MakeSeed(), slots: make([]*V, size), tags: make([]uint8, size)}
		for _, kept := range old {
			if kept != nil {
				t.Add(kept)
			}
		}
	}
	var keyer F
	tag, at := t.start(keyer.Key(value))
	for t.tags[at] > vacated {
		at = t.next(at)
	}
	if t.tags[at] == never {
		t.taken++
	}
	t.slots[at], t.tags[at] = value, tag
	t.count++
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

// All yields every value. The loop's body may delete, but not add.
func (t *Table[K, V, F]) All() iter.Seq[*V] {
	return func(yield func(*V) bool) {
		for at := range t.slots {
			if value := t.slots[at]; value != nil && !yield(value) {
				return
			}
		}
	}
}
