package evict

import (
	"encoding/binary"
	"errors"
	"iter"

	"stagefs/internal/sys/lean"
)

// tick is a place in the order of a Policy's calls. The first is 1.
type tick uint64

// abandonedAt stands for the last use of an item that no live mount has used.
const abandonedAt tick = 0

// Item is the caller's number for something that may be evicted. The policy takes memory for every
// number up to the highest, so the caller uses numbers again.
type Item = uint32

// link is an item's place in a ring. It is zero for an item that is not tracked.
type link struct {
	prev, next place
	used       tick
}

// place is an index of Policy.links.
type place uint32

// The heads of the two rings, each of which has its oldest item next, come before the items.
const (
	abandoned place = iota + 1
	live
	firstItem
)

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
type Policy struct {
	links   lean.Array[link]
	tracked int
	now     tick
	misses  history
}

// New returns a policy that tracks nothing.
func New() *Policy {
	p := &Policy{misses: newHistory()}
	*p.at(abandoned) = link{prev: abandoned, next: abandoned}
	*p.at(live) = link{prev: live, next: live}
	return p
}

func (p *Policy) at(index place) *link { return p.links.At(uint32(index)) }

func placeOf(item Item) place { return firstItem + place(item) }

// Use tracks the item as the one that a live mount used most recently.
func (p *Policy) Use(item Item) {
	p.now++
	p.track(item, live, p.now)
}

// Abandon tracks an item that no live mount has used. It goes before all used items, and after
// those abandoned earlier.
func (p *Policy) Abandon(item Item) {
	if l := p.at(placeOf(item)); l.next == 0 || l.used != abandonedAt {
		p.track(item, abandoned, abandonedAt)
	}
}

// Remove stops tracking an item that is open, pinned or gone. It need not have been tracked.
func (p *Policy) Remove(item Item) {
	l := p.at(placeOf(item))
	if l.next == 0 {
		return
	}
	p.at(l.prev).next = l.next
	p.at(l.next).prev = l.prev
	*l = link{}
	p.tracked--
}

// Miss records that what key stands for was wanted and not cached.
func (p *Policy) Miss(key uint64) {
	p.now++
	horizon := p.now
	if oldest := p.at(live).next; oldest != live {
		horizon = p.at(oldest).used
	}
	p.misses.note(key, p.now, horizon, p.tracked)
}

// Claim returns the claim to room that key's previous two misses give it.
func (p *Policy) Claim(key uint64) Claim {
	if r := p.misses.find(mix(key)); r != nil {
		return Claim{r.earlier()}
	}
	return Claim{}
}

// Now returns a claim that displaces anything last used before this call.
func (p *Policy) Now() Claim {
	return Claim{p.now + 1}
}

// Victims yields the items that the claim may displace, in the order to evict them. The loop's
// body may Remove the item it was given, and no other.
func (p *Policy) Victims(c Claim) iter.Seq[Item] {
	return func(yield func(Item) bool) {
		for _, head := range [...]place{abandoned, live} {
			for index := p.at(head).next; index != head && c.displaces(p.at(index).used); {
				next := p.at(index).next
				if !yield(Item(index - firstItem)) {
					return
				}
				index = next
			}
		}
	}
}

func (p *Policy) track(item Item, head place, used tick) {
	p.Remove(item)
	index, last := placeOf(item), p.at(head).prev
	*p.at(index) = link{prev: last, next: head, used: used}
	p.at(last).next = index
	p.at(head).prev = index
	p.tracked++
}
