package evict

import (
	"encoding/binary"
	"errors"
	"iter"
)

// tick is a place in the order of a Policy's calls. The first is 1.
type tick uint64

// abandonedAt stands for the last use of an item that no live mount has used.
const abandonedAt tick = 0

// Item is something that may be evicted. The caller allocates it, and must not copy it while it
// is tracked. The zero Item is not tracked.
type Item[T any] struct {
	Value T

	prev, next *Item[T]
	used       tick
}

// Claim says how recently used a victim may be. The zero Claim displaces abandoned items only.
type Claim struct {
	idleSince tick
}

func (c Claim) displaces(used tick) bool { return used == abandonedAt || used < c.idleSince }

// MarshalBinary lets another process keep a claim, and bring it back to the same policy.
func (c Claim) MarshalBinary() ([]byte, error) {
	return binary.BigEndian.AppendUint64(nil, uint64(c.idleSince)), nil
}

// UnmarshalBinary undoes [Claim.MarshalBinary].
func (c *Claim) UnmarshalBinary(data []byte) error {
	if len(data) != 8 {
		return errors.New("a claim has 8 bytes")
	}
	c.idleSince = tick(binary.BigEndian.Uint64(data))
	return nil
}

// Policy orders items for eviction, and remembers misses. It is not safe for concurrent use.
type Policy[T any] struct {
	abandoned, live Item[T] // the heads of two rings, each with its oldest item next
	tracked         int
	now             tick
	misses          history
}

// New returns a policy that tracks nothing.
func New[T any]() *Policy[T] {
	p := &Policy[T]{misses: newHistory()}
	p.abandoned.prev, p.abandoned.next = &p.abandoned, &p.abandoned
	p.live.prev, p.live.next = &p.live, &p.live
	return p
}

// Use tracks the item as the one that a live mount used most recently.
func (p *Policy[T]) Use(item *Item[T]) {
	p.now++
	p.track(item, &p.live, p.now)
}

// Abandon tracks an item that no live mount has used. It goes before all used items, and after
// those abandoned earlier.
func (p *Policy[T]) Abandon(item *Item[T]) {
	if item.next == nil || item.used != abandonedAt {
		p.track(item, &p.abandoned, abandonedAt)
	}
}

// Remove stops tracking an item that is open, pinned or gone. It need not have been tracked.
func (p *Policy[T]) Remove(item *Item[T]) {
	if item.next == nil {
		return
	}
	item.prev.next, item.next.prev = item.next, item.prev
	item.prev, item.next = nil, nil
	p.tracked--
}

// Miss records that what key stands for was wanted and not cached.
func (p *Policy[T]) Miss(key uint64) {
	p.now++
	horizon := p.now
	if oldest := p.live.next; oldest != &p.live {
		horizon = oldest.used
	}
	p.misses.note(key, p.now, horizon, p.tracked)
}

// Claim returns the claim to room that key's previous two misses give it.
func (p *Policy[T]) Claim(key uint64) Claim {
	if r := p.misses.find(mix(key)); r != nil {
		return Claim{r.earlier()}
	}
	return Claim{}
}

// Now returns a claim that displaces anything last used before this call.
func (p *Policy[T]) Now() Claim {
	return Claim{p.now + 1}
}

// Victims yields the items that the claim may displace, in the order to evict them. The loop's
// body may Remove the item it was given, and no other.
func (p *Policy[T]) Victims(c Claim) iter.Seq[*Item[T]] {
	return func(yield func(*Item[T]) bool) {
		for _, head := range [...]*Item[T]{&p.abandoned, &p.live} {
			for item := head.next; item != head && c.displaces(item.used); {
				next := item.next
				if !yield(item) {
					return
				}
				item = next
			}
		}
	}
}

func (p *Policy[T]) track(item, head *Item[T], used tick) {
	p.Remove(item)
	item.prev, item.next, item.used = head.prev, head, used
	head.prev.next, head.prev = item, item
	p.tracked++
}
