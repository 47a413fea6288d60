package cache

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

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
	const probeName = "index.probe"
	fd, err := unix.Openat(dir, probeName, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC|unix.O_NOFOLLOW|unix.O_DSYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = unix.Write(fd, make([]byte, 4096))
	return errors.Join(err, unix.Unlinkat(dir, probeName, 0), unix.Close(fd))
}
