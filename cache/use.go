package cache

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/internal/descriptor"
)

// use is the state of an entry that is open.
type use struct {
	count   int // readers and fetches
	fetches map[int64]*fetch

	writing sync.RWMutex // a write and the stamp that follows it are one step
	file    descriptor.Cell
	created bool // guarded by writing

	opening sync.Mutex // also guards the rest
	leased  *descriptor.FD
	lessees int // those who rely on leased's lease
}

// hold keeps an entry from eviction.
func (c *Cache) hold(it *item) *use {
	if it.Value.use == nil {
		it.Value.use = &use{created: it.Value.onDisk}
		c.policy.Remove(it)
	}
	it.Value.use.count++
	return it.Value.use
}

// release undoes hold. It takes mu itself.
func (c *Cache) release(it *item) {
	e := &it.Value
	c.mu.Lock()
	u := e.use
	if u.count--; u.count > 0 {
		c.mu.Unlock()
		return
	}
	// The file closes before the entry can be evicted, or its blocks would outlast their charge.
	if fd := u.file.Take(); fd != nil {
		fd.Release()
	}
	e.use = nil
	var doomed []*item
	switch {
	case e.unlisted && e.onDisk:
		doomed = []*item{it}
	case e.present() == 0:
		doomed = c.unlist(it)
	default:
		c.rank(it)
	}
	c.mu.Unlock()
	c.dispose(doomed)
}

// rank gives an idle entry its place in the order of eviction.
func (c *Cache) rank(it *item) {
	switch e := &it.Value; {
	case e.use != nil || e.unlisted || e.pins > 0:
		c.policy.Remove(it)
	case e.users == 0:
		c.policy.Abandon(it)
	default:
		c.policy.Use(it)
	}
}

// condemn gives up on an open entry's file. Its readers start another.
func (c *Cache) condemn(it *item, cause error) {
	c.mu.Lock()
	known := it.Value.broken || c.fault != nil
	it.Value.broken = true
	c.unlist(it)
	c.mu.Unlock()
	if errors.Is(cause, unix.EIO) || errors.Is(cause, unix.EROFS) {
		c.setFault(cause)
	} else if !known {
		c.options.Log.Warn("a cached copy is damaged, so the origin is read", "file", it.Value.path(), "cause", cause)
	}
}
