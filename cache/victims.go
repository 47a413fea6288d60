package cache

import "stagefs/evict"

// pickVictims lists entries, in order, until they cover short, and returns what is still lacking.
func (c *Cache) pickVictims(short need, claim evict.Claim) ([]*item, need) {
	var victims, mapped []*item
	for it := range c.policy.Victims(claim) {
		if short.met() {
			break
		}
		if c.isMapped(&it.Value) {
			mapped = append(mapped, it)
			continue
		}
		victims = append(victims, it)
		short.bytes -= c.ledger.charge(&it.Value) - upkeepCost(&it.Value) // The index does not shrink.
		short.files--
	}
	for _, it := range mapped {
		c.policy.Use(it)
	}
	return victims, short
}

func (c *Cache) condemnVictims(victims []*item) {
	for _, it := range victims {
		c.unlist(it)
	}
	c.evictions += int64(len(victims))
}

// dispose removes the files of idle, unlisted entries, and only then takes back their charges.
func (c *Cache) dispose(doomed []*item) {
	for _, it := range doomed {
		c.mu.Lock()
		if c.isMapped(&it.Value) {
			c.lingering = append(c.lingering, it)
			c.mu.Unlock()
			continue
		}
		c.mu.Unlock()
		err := c.unlink(it.Value.id)
		c.mu.Lock()
		if err != nil {
			c.lingering = append(c.lingering, it)
		} else {
			c.ledger.remove(&it.Value)
		}
		c.mu.Unlock()
	}
}

// makeWay evicts until short is covered, or nothing more can go.
func (c *Cache) makeWay(short func(disk space) need) {
	c.evicting.Lock()
	defer c.evicting.Unlock()
	disk, err := c.space()
	if err != nil {
		return
	}
	c.mu.Lock()
	var victims []*item
	if c.fault == nil {
		victims, _ = c.pickVictims(short(disk), c.policy.Now())
	}
	c.condemnVictims(victims)
	c.mu.Unlock()
	c.dispose(victims)
}
