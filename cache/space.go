package cache

import (
	"maps"
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// keepLimits holds --min-free and the scratch promises against others who fill the disk.
func (c *Cache) keepLimits() {
	c.mu.Lock()
	doomed, scratches := c.lingering, slices.Collect(maps.Keys(c.scratches))
	c.lingering = nil
	c.mu.Unlock()
	c.dispose(doomed)
	c.makeWay(func(disk space) need { return c.ledger.shortfall(need{}, disk) })
	for _, scratch := range scratches {
		scratch.Balance()
	}
	disk, err := c.space()
	if err != nil {
		return
	}
	c.mu.Lock()
	was := c.crowded
	c.crowded = c.ledger.used == c.ledger.unlisted && !c.ledger.diskShortfall(need{ChunkSize, 1}, disk).met()
	now, unset := c.crowded, c.options.Limit == nil && c.ledger.limit < 2*ChunkSize
	c.mu.Unlock()
	if now && !was {
		c.options.Log.Warn("the cache disk is full, so reads go to the origin", "dir", c.options.Dir, "cause", errCrowded)
	} else if was && !now {
		c.options.Log.Info("caching resumes", "dir", c.options.Dir)
	}
	if unset { // The disk was full at the start.
		c.setLimit()
	}
}

// space is what the disk has left beyond --min-free, which may be less than nothing.
type space struct {
	bytes, files int64
	total, block int64
}

func (c *Cache) space() (space, error) {
	var fs unix.Statfs_t
	if err := c.inDir(func(dir int) error { return unix.Fstatfs(dir, &fs) }); err != nil {
		return space{}, err
	}
	s := space{total: int64(fs.Blocks) * fs.Frsize, block: min(fs.Bsize, 128<<10), files: math.MaxInt32}
	keep := c.options.MinFree.of(s.total)
	s.bytes = int64(fs.Bavail)*fs.Frsize - keep
	if fs.Files > 0 && s.total > 0 { // Some file systems have no fixed number of inodes.
		s.files = int64(min(fs.Ffree, math.MaxInt64/2)) - int64(float64(fs.Files)*float64(keep)/float64(s.total))
	}
	return s, nil
}

func (c *Cache) setLimit() {
	disk, err := c.space()
	if err != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.options.Limit != nil {
		c.ledger.limit = c.options.Limit.of(disk.total)
	} else {
		c.ledger.limit = max(c.ledger.limit, (disk.bytes+c.ledger.used)/2)
	}
}

// measure counts the blocks of everything in the directory that is not a copy.
func (c *Cache) measure() {
	var total int64
	_ = c.inDir(func(dir int) error {
		names := append(namesIn(dir, "."), ".")
		for shelf := range uint64(shelves) {
			names = append(names, shelfName(shelf))
		}
		for _, name := range names {
			var st unix.Stat_t
			if unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
				total += st.Blocks * 512
			}
		}
		return nil
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ledger.measured = total
}

// removeEmptyShelves frees directories, which keep their blocks when their files go.
func (c *Cache) removeEmptyShelves() {
	_ = c.inDir(func(dir int) error {
		for shelf := range uint64(shelves) {
			_ = unix.Unlinkat(dir, shelfName(shelf), unix.AT_REMOVEDIR)
		}
		return nil
	})
}
