package cache

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"stagefs/internal/descriptor"
)

const (
	// loadMarker grows by a byte when reading the index starts, and goes when that ends. An index
	// so damaged that it kills the daemon outright is thus given up on.
	loadMarker = "index.loading"
	maxLoads   = 3
	// With this many entries, looking through the directory takes long enough to be noticed.
	manyEntries = 10_000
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

func namesIn(dir int, name string) []string {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	shelf := os.NewFile(uintptr(fd), name)
	defer shelf.Close()
	names, _ := shelf.Readdirnames(0)
	return names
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
