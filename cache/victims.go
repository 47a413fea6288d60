package cache

import (
	"iter"
	"strings"

	"stagefs/evict"
)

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

// under yields the entries at and below path. The loop's body may unlist the one it is given.
func (c *Cache) under(path string) iter.Seq[*item] {
	return func(yield func(*item) bool) {
		if it := c.find(path); it != nil && !yield(it) {
			return
		}
		prefix := strings.TrimSuffix(path, "/") + "/"
		for dir, f := range c.folders {
			if !strings.HasPrefix(dir, prefix) {
				continue
			}
			for it := range f.entries.All() {
				if !yield(it) {
					return
				}
			}
		}
	}
}

// Copy describes an entry.
type Copy struct {
	Path   string
	Bytes  int64
	Pinned bool
}

// Copies lists what is cached at and below path.
func (c *Cache) Copies(path string) (copies []Copy) {
	c.lock()
	defer c.mu.Unlock()
	for it := range c.under(path) {
		if e := &it.Value; e.present() > 0 {
			copies = append(copies, Copy{e.path(), e.present(), e.pins > 0})
		}
	}
	return copies
}

// Forget drops the copy of a file that has changed. Its readers may finish with it.
func (c *Cache) Forget(path string) {
	c.lock()
	var doomed []*item
	if it := c.find(path); it != nil {
		doomed = c.unlist(it)
	}
	c.mu.Unlock()
	c.dispose(doomed)
}

// Evicted counts what an eviction did.
type Evicted struct {
	Files, Bytes int64
	InUse        int64 // files that stay because they are open, mapped or pinned
}

// Evict drops the entries of those paths, unless they are in use.
func (c *Cache) Evict(paths []string) Evicted {
	return c.evictAll(func(yield func(*item) bool) {
		for _, path := range paths {
			if it := c.find(path); it != nil && !yield(it) {
				return
			}
		}
	})
}

// Clean drops every entry that is not in use, and shrinks the index to fit the rest.
func (c *Cache) Clean() Evicted {
	done := c.evictAll(c.under("/"))
	c.upkeep.Lock()
	defer c.upkeep.Unlock()
	c.removeEmptyShelves()
	c.dropIndex()
	c.tidy()
	return done
}

func (c *Cache) evictAll(items iter.Seq[*item]) (done Evicted) {
	c.lock()
	var doomed []*item
	for it := range items {
		if e := &it.Value; e.use != nil || e.pins > 0 || c.isMapped(e) {
			done.InUse++
		} else {
			done.Files++
			done.Bytes += e.present()
			doomed = append(doomed, c.unlist(it)...)
		}
	}
	c.mu.Unlock()
	c.dispose(doomed)
	return done
}
