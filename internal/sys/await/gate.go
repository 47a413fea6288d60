package await

import (
	"sync"
	"sync/atomic"
	"time"
)

// Gate makes something that hangs cost one wait, and not one for each call. It stands before one kind
// of call. While a call is overdue, later ones count their time from when that one began, so those
// with the same limit fail at once. The zero value is open.
type Gate struct {
	mu      sync.Mutex
	overdue int
	since   time.Time
}

// Remaining is how long a call with that limit may still take. If that is nothing, do not make it.
func (g *Gate) Remaining(limit time.Duration) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.overdue == 0 {
		return limit
	}
	return limit - time.Since(g.since)
}

// Overdue records that the caller has given up on a call that began at start.
func (g *Gate) Overdue(start time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.overdue == 0 {
		g.since = start
	}
	g.overdue++
}

// Returned records that an overdue call has ended.
func (g *Gate) Returned() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.overdue--
}

// Do runs work on a goroutine of its own, and reports whether it ended in time. If not, the
// caller must not touch what work uses: abandon, which may be nil, runs once work has ended,
// or at once if work is never started.
func (g *Gate) Do(limit time.Duration, work, abandon func()) (inTime bool) {
	if abandon == nil {
		abandon = func() {}
	}
	remaining := g.Remaining(limit)
	if remaining <= 0 {
		abandon()
		return false
	}
	start := time.Now()
	done := make(chan struct{})
	var decided atomic.Bool // whoever sets it first decides whether the work was in time
	go func() {
		work()
		if decided.CompareAndSwap(false, true) {
			close(done)
			return
		}
		g.Returned()
		abandon()
	}()
	if Closed(remaining, done) {
		return true
	}
	g.Overdue(start)
	if decided.CompareAndSwap(false, true) {
		return false
	}
	g.Returned()
	return true
}
