package cache

import (
	"errors"
	"time"
)

const (
	upkeepEvery = 500 * time.Millisecond
	saveEvery   = 2 * time.Second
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
