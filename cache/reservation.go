package cache

import (
	"errors"

	"stagefs/evict"
)

// rights say what a fill may displace. Without any, it gets free room only.
type rights struct {
	displace bool
	claim    evict.Claim
}

// reservation is the room for one chunk. Exactly one of commit and cancel takes effect.
type reservation struct {
	cache     *Cache
	item      *item
	chunk     int64
	pending   need // what statfs does not show yet
	bytes     int64
	allocated bool // perhaps in part
}

// reserve finds, charges and allocates room for a chunk of a held entry. No room is not an error.
func (c *Cache) reserve(it *item, chunk int64, may rights) (*reservation, bool) {
	room := &reservation{cache: c, item: it, chunk: chunk}
	granted, possible := room.take(rights{})
	if !granted && possible && may.displace {
		c.evicting.Lock()
		granted, _ = room.take(may)
		c.evicting.Unlock()
	}
	if !granted {
		return nil, false
	}
	err := c.allocate(it, chunk)
	c.mu.Lock()
	c.ledger.unallocated -= room.pending.bytes
	c.ledger.unmadeFiles -= room.pending.files
	c.mu.Unlock()
	room.allocated = !errors.Is(err, errShared)
	if err != nil {
		room.cancel()
		c.writeFailed(it, err)
		return nil, false
	}
	return room, true
}

// take picks victims and charges the room in one step, and then removes the victims.
func (r *reservation) take(may rights) (granted, possible bool) {
	c, e := r.cache, &r.item.Value
	disk, err := c.space()
	c.mu.Lock()
	if err != nil || c.fault != nil || e.broken {
		c.mu.Unlock()
		return false, false
	}
	want := need{bytes: c.ledger.chunkCost(e, r.chunk)}
	if !e.onDisk {
		want = need{want.bytes + c.ledger.fileCost(e), 1}
	}
	short := c.ledger.shortfall(want, disk)
	var victims []*item
	if !short.met() && may.displace {
		if victims, short = c.pickVictims(short, may.claim); !short.met() {
			victims = nil
		}
	}
	if granted = short.met(); granted {
		c.condemnVictims(victims)
		r.pending, r.bytes = want, want.bytes
		c.ledger.reserved += want.bytes
		c.ledger.unallocated += want.bytes
		c.ledger.unmadeFiles += want.files
	}
	c.mu.Unlock()
	c.dispose(victims)
	return granted, true
}

// commit books a chunk that has been written, to a file that now has that ctime.
func (r *reservation) commit(ctime int64) {
	c, e := r.cache, &r.item.Value
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ledger.reserved -= r.bytes
	r.bytes = 0
	c.ledger.grow(e, c.ledger.chunkCost(e, r.chunk))
	if e.partial.add(r.chunk); e.partial.count == e.chunks() {
		e.partial, e.ctime = nil, ctime
	}
	if !e.unlisted {
		c.unsaved[r.item] = struct{}{}
	}
}

// cancel gives the room back. It does nothing after commit.
func (r *reservation) cancel() {
	if r.bytes == 0 {
		return
	}
	if r.allocated {
		r.cache.deallocate(r.item, r.chunk)
	}
	r.cache.mu.Lock()
	defer r.cache.mu.Unlock()
	r.cache.ledger.reserved -= r.bytes
	r.bytes = 0
}
