package cache

import (
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	upkeepEvery = 500 * time.Millisecond
	saveEvery   = 2 * time.Second
	probeName   = "index.probe"
)

var (
	errClosed  = errors.New("the cache is closed")
	errLoading = errors.New("the cache's index is being read")
)

// keepUp looks after the disk until the cache closes.
func (c *Cache) keepUp() {
	c.upkeep.Lock()
	if err := c.attach(); err != nil {
		c.setFault(err)
	}
	c.measure()
	c.ready()
	c.upkeep.Unlock()

	// A save can take long on a busy disk, and making way must not wait for it.
	c.janitor.Go(func() { c.every(upkeepEvery, c.keepLimits) })
	saved := time.Now()
	c.every(upkeepEvery, func() {
		c.upkeep.Lock()
		defer c.upkeep.Unlock()
		if c.repair(); time.Since(saved) >= saveEvery {
			c.save(false)
			saved = time.Now()
		}
		c.measure()
	})
}

func (c *Cache) every(period time.Duration, work func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		work()
		select {
		case <-c.closing:
			return
		case <-ticker.C:
		}
	}
}

// tidy does a round of upkeep at once. The caller holds upkeep.
func (c *Cache) tidy() {
	c.repair()
	c.save(false)
	c.measure()
}

// setFault stops caching, or with nil resumes it. Each change gets one line in the log.
func (c *Cache) setFault(cause error) {
	c.mu.Lock()
	was := c.fault
	if !errors.Is(was, errClosed) {
		c.fault = cause
	}
	c.mu.Unlock()
	switch failing := was != nil && !errors.Is(was, errLoading); {
	case cause != nil && !failing:
		c.options.Log.Warn("the cache disk is unusable, so reads go to the origin", "dir", c.options.Dir, "cause", cause)
	case cause == nil && failing:
		c.options.Log.Info("caching resumes", "dir", c.options.Dir)
	}
}

// repair recovers from whatever has happened to the directory. The caller holds upkeep.
func (c *Cache) repair() {
	var indexInode uint64
	err := c.inDir(func(dir int) error {
		var held, named unix.Stat_t
		if err := errors.Join(unix.Fstat(dir, &held), unix.Stat(c.options.Dir, &named)); err != nil {
			return err
		}
		if held.Dev != named.Dev || held.Ino != named.Ino {
			return errNoDir
		}
		if unix.Fstatat(dir, indexName, &named, 0) == nil {
			indexInode = named.Ino
		}
		return nil
	})
	if err != nil {
		if !errors.Is(err, errNoDir) || c.Stats().Fault == nil {
			c.setFault(err)
		}
		c.detach()
		if err := c.attach(); err != nil {
			c.setFault(err)
		}
		return
	}
	if c.index != nil && c.index.inode != indexInode {
		c.dropIndex()
		_ = c.options.Claim() // Whatever removed the index may have taken the other files too.
		c.forgetMissing()
	}
	c.mu.Lock()
	faulty := c.fault != nil
	c.mu.Unlock()
	if !faulty && c.index != nil {
		return
	}
	if err = c.inDir(probe); err == nil && c.index == nil {
		err = c.rebuildIndex()
	}
	c.setFault(err)
}

// forgetMissing drops the idle entries whose files are gone.
func (c *Cache) forgetMissing() {
	c.mu.Lock()
	items := slices.Collect(c.under("/"))
	c.mu.Unlock()
	for _, it := range items {
		err := c.inDir(func(dir int) error { return unix.Faccessat(dir, fileName(it.Value.id), unix.F_OK, 0) })
		c.mu.Lock()
		if errors.Is(err, unix.ENOENT) && it.Value.use == nil {
			c.lingering = append(c.lingering, c.unlist(it)...)
		}
		c.mu.Unlock()
	}
}

// probe tries whether the disk takes a write.
func probe(dir int) error {
	fd, err := unix.Openat(dir, probeName, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC|unix.O_NOFOLLOW|unix.O_DSYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = unix.Write(fd, make([]byte, 4096))
	return errors.Join(err, unix.Unlinkat(dir, probeName, 0), unix.Close(fd))
}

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
