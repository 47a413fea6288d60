package cache

import (
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// With this many entries, looking through the directory takes long enough to be noticed.
const manyEntries = 10_000

// reconcile frees what a daemon that did not end tidily had allocated and not yet indexed,
// and forgets the entries whose files it had removed.
func (c *Cache) reconcile(dir int) {
	c.mu.Lock()
	items := slices.Collect(c.under("/"))
	var partial []*item
	for _, it := range items {
		if it.Value.partial != nil && it.Value.onDisk {
			c.hold(it)
			partial = append(partial, it)
		}
	}
	c.mu.Unlock()
	for _, it := range partial {
		if !c.dropIfGivenOut(dir, it) {
			if err := c.modify(it, func(fd int) error { return punchAbsent(fd, &it.Value) }, nil); err != nil {
				c.condemn(it, err)
			}
		}
		c.release(it)
	}
	if len(items) > manyEntries {
		c.ready() // What is cached can be read meanwhile. Nothing is added until the ledger is right.
	}
	c.matchFiles(dir, items)
}

// matchFiles compares the entries with the files. The janitor removes what does not match.
func (c *Cache) matchFiles(dir int, items []*item) {
	unseen := make(map[uint64]*item, len(items))
	for _, it := range items {
		unseen[it.Value.id] = it
	}
	c.mu.Lock()
	for _, it := range c.lingering { // They are booked already.
		unseen[it.Value.id] = it
	}
	c.mu.Unlock()
	var strays []*item
	for shelf := range uint64(shelves) {
		for _, name := range namesIn(dir, shelfName(shelf)) {
			id, err := strconv.ParseUint(name, 16, 64)
			if _, known := unseen[id]; known {
				delete(unseen, id)
			} else if err == nil {
				strays = append(strays, c.stray(dir, id))
			}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, it := range unseen {
		if it.Value.onDisk {
			strays = append(strays, c.unlist(it)...)
		}
	}
	c.lingering = append(c.lingering, strays...)
}

// dropIfGivenOut unlists an entry that the index has as partial, if its file may have been
// completed since and be in use for passthrough. That file must not be changed, only removed.
func (c *Cache) dropIfGivenOut(dir int, it *item) bool {
	var st unix.Stat_t
	e := &it.Value
	_ = unix.Fstatat(dir, fileName(e.id), &st, unix.AT_SYMLINK_NOFOLLOW)
	c.mu.Lock()
	defer c.mu.Unlock()
	// Either sign will do: leases can be turned off, and a disk that compresses shows fewer blocks.
	givenOut := e.version.Size >= wholeSize && st.Size == e.version.Size && (st.Blocks*512 >= st.Size && os.Geteuid() == 0 || c.isMapped(e))
	if givenOut {
		c.unlist(it)
	}
	return givenOut
}

// stray books a file that the index does not know, until it can be removed.
func (c *Cache) stray(dir int, id uint64) *item {
	var st unix.Stat_t
	_ = unix.Fstatat(dir, fileName(id), &st, unix.AT_SYMLINK_NOFOLLOW)
	it := &item{Value: entry{folder: &folder{}, id: id, version: Version{Size: st.Blocks * 512}, unlisted: true}}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ledger.add(&it.Value)
	return it
}

// punchAbsent frees every range of a partial entry that is not a present chunk.
func punchAbsent(fd int, e *entry) error {
	gap := int64(0)
	for chunk := range e.partial.all() {
		if gap < chunk {
			_ = punch(fd, e, gap, chunk)
		}
		gap = chunk + 1
	}
	// Truncating also frees what was allocated past the end.
	return unix.Ftruncate(fd, min(gap*ChunkSize, e.version.Size))
}
