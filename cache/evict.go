package cache

import (
	"iter"
	"slices"
)

// Copy describes an entry.
type Copy struct {
	Path   string
	Bytes  int64
	Pinned bool
}

// Copies yields what is cached at and below path. The loop's body may take its time.
func (c *Cache) Copies(path string) iter.Seq[Copy] {
	return func(yield func(Copy) bool) {
		c.lock()
		items := slices.Collect(c.under(path))
		c.mu.Unlock()
		for _, it := range items {
			e := &it.Value
			c.mu.Lock()
			bytes, pinned, listed := e.present(), e.pins > 0, !e.unlisted
			c.mu.Unlock()
			if listed && bytes > 0 && !yield(Copy{e.path(), bytes, pinned}) {
				return
			}
		}
	}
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
