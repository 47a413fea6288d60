package cache

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/internal/descriptor"
)

const (
	// Past this many files, syncing the whole disk is quicker than syncing each.
	syncEachUpTo = 32
	// bbolt keeps a whole transaction in memory.
	batchSize = 20_000
)

// Save makes what has been cached so far durable.
func (c *Cache) Save() {
	<-c.loaded
	c.upkeep.Lock()
	defer c.upkeep.Unlock()
	c.save(false)
}

// save brings the index up to date. It notes the chunks, then syncs their files, and only then
// writes the records, so a chunk in the index is on the disk. The caller holds upkeep.
func (c *Cache) save(tidy bool) {
	if c.index == nil {
		return
	}
	c.mu.Lock()
	items := make([]*item, 0, len(c.unsaved))
	updates := make([]update, 0, len(c.unsaved)+len(c.removed))
	for it := range c.unsaved {
		e := &it.Value
		items = append(items, it)
		updates = append(updates, update{e.id, record{e.path(), e.version, e.ctime, e.partial}.encode()})
	}
	for _, id := range c.removed {
		updates = append(updates, update{id: id})
	}
	c.unsaved, c.removed = map[*item]struct{}{}, nil
	c.mu.Unlock()
	if len(updates) == 0 && !tidy {
		return
	}

	if err := c.syncFiles(items); err != nil {
		// Pages that could not be written will read as zeros once they leave memory.
		c.mu.Lock()
		for _, it := range items {
			it.Value.broken = true
			c.lingering = append(c.lingering, c.unlist(it)...)
		}
		c.mu.Unlock()
		c.setFault(err)
		return
	}
	slices.SortFunc(updates, func(a, b update) int { return cmp.Compare(a.id, b.id) })
	for last := false; !last; {
		batch := updates[:min(len(updates), batchSize)]
		updates = updates[len(batch):]
		last = len(updates) == 0
		if err := c.index.write(batch, tidy && last); err != nil {
			c.options.Log.Debug("cannot write the index", "cause", err)
			c.dropIndex()
			return
		}
	}
}

func (c *Cache) syncFiles(items []*item) error {
	if len(items) > syncEachUpTo {
		return c.inDir(unix.Syncfs)
	}
	for _, it := range items {
		if err := c.syncFile(it); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cache) syncFile(it *item) error {
	var fd *descriptor.FD
	c.mu.Lock()
	if c.syncing = it; it.Value.use != nil {
		fd = it.Value.use.file.Get()
	}
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.syncing = nil
	}()
	if fd == nil {
		n, err := c.openFile(it.Value.id, unix.O_RDONLY)
		if errors.Is(err, unix.ENOENT) { // Evicted meanwhile.
			return nil
		} else if err != nil {
			return c.inDir(unix.Syncfs)
		}
		fd = descriptor.New(n)
	}
	defer fd.Release()
	return unix.Fsync(fd.N)
}

// dropIndex gives up on the index file, for rebuildIndex to replace. The caller holds upkeep.
func (c *Cache) dropIndex() {
	if c.index != nil {
		c.index.close()
		c.index = nil
	}
}

// rebuildIndex starts an empty index, for the next save to fill from memory.
func (c *Cache) rebuildIndex() error {
	err := c.inDir(func(dir int) (err error) {
		if err := unix.Unlinkat(dir, indexName, 0); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
		c.index, err = openIndex(dir)
		return err
	})
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removed = nil
	for it := range c.under("/") {
		if it.Value.present() > 0 {
			c.unsaved[it] = struct{}{}
		}
	}
	return nil
}
