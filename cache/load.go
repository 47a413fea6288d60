package cache

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"stagefs/internal/descriptor"
)

const (
	// loadMarker grows by a byte when reading the index starts, and goes when that ends. An index
	// so damaged that it kills the daemon outright is thus given up on.
	loadMarker = "index.loading"
	maxLoads   = 3
)

// attach claims the directory and reads what is in it. The caller holds upkeep.
func (c *Cache) attach() error {
	if err := c.options.Claim(); err != nil {
		return err
	}
	dir, err := unix.Open(c.options.Dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.dir, c.fault = descriptor.New(dir), cmp.Or(c.fault, errLoading)
	c.mu.Unlock()
	disk, err := c.space()
	if err != nil {
		c.detach()
		return err
	}

	if countLoad(dir) > maxLoads {
		_ = unix.Unlinkat(dir, indexName, 0)
	}
	c.mu.Lock()
	c.disown() // Entries opened while there was no directory would stand in the way.
	c.ledger.block = disk.block
	tidy := false
	if c.index, err = openIndex(dir); err == nil {
		tidy, err = c.index.read(c.restore)
	}
	c.mu.Unlock()
	_ = unix.Unlinkat(dir, loadMarker, 0)
	if errors.Is(err, unix.EROFS) || errors.Is(err, unix.EIO) || passing(err) {
		c.detach()
		return err
	}
	if err == nil {
		err = c.index.write(nil, false)
	}
	if err != nil {
		c.options.Log.Warn("the cache's index is unusable, and is made anew", "cause", err)
		c.dropIndex()
	}
	if !tidy {
		c.reconcile(dir)
	}
	c.setLimit()
	c.setFault(nil)
	return nil
}

func countLoad(dir int) int64 {
	fd, err := unix.Openat(dir, loadMarker, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st)
	_ = unix.Ftruncate(fd, st.Size+1)
	return st.Size + 1
}

// restore lists one record's entry. The caller holds mu.
func (c *Cache) restore(id uint64, value []byte) {
	r, err := decodeRecord(value)
	if err != nil {
		c.removed = append(c.removed, id)
		return
	}
	if older := c.find(r.path); older != nil {
		c.lingering = append(c.lingering, c.unlist(older)...)
	}
	it := c.list(r.path, r.version)
	it.Value.id, it.Value.ctime, it.Value.partial = id, r.ctime, r.partial
	c.lastID = max(c.lastID, id)
	c.ledger.add(&it.Value)
	c.policy.Abandon(it)
}

// disown forgets every entry, and leaves the files alone. The caller holds mu.
func (c *Cache) disown() {
	for it := range c.under("/") {
		it.Value.broken = true
		c.lingering = append(c.lingering, c.unlist(it)...)
	}
	for _, it := range c.lingering {
		c.ledger.remove(&it.Value)
	}
	c.lingering, c.removed, c.ledger.measured = nil, nil, 0
}

// detach lets go of the directory. The caller holds upkeep.
func (c *Cache) detach() {
	if c.index != nil {
		c.index.close()
		c.index = nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dir != nil {
		c.dir.Release()
		c.dir = nil
	}
	if !errors.Is(c.fault, errClosed) {
		c.disown()
	}
}
