package settle

import (
	"sync"
	"time"

	"stagefs/internal/origin"
)

// clock is what the ctimes that a mount has seen say of the origin's clock. The zero value knows nothing.
type clock struct {
	mu sync.Mutex
	// A ctime in our future may come from one client's wrong clock, so it vouches only for its like.
	past, future reading
}

// reading is a time that the origin's clock had reached by a time of ours.
type reading struct {
	reached int64
	by      time.Time
}

func (r *reading) at(ours time.Time) int64 { return r.reached + int64(ours.Sub(r.by)) }

// observe notes a ctime that the origin has reported by now, and returns the reading to judge it by.
func (c *clock) observe(ctime int64, now time.Time) reading {
	c.mu.Lock()
	defer c.mu.Unlock()
	latest := &c.past
	if ctime > now.UnixNano() {
		latest = &c.future
	}
	if latest.by.IsZero() || ctime > latest.at(now) {
		*latest = reading{ctime, now}
	}
	return *latest
}

// settlesIn is how long after a time a version with that ctime could still change unnoticed.
func (c *clock) settlesIn(ctime int64, after, now time.Time) time.Duration {
	if origin.IsSurelySettled(ctime, now) {
		return 0
	}
	known := c.observe(ctime, now)
	return max(0, time.Duration(ctime+int64(origin.SettleWindow)-known.at(after)))
}
