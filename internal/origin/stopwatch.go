package origin

import (
	"sync"
	"time"
)

// Stopwatch adds up the time for which programs waited for the origin. It runs while at least one
// program's request and one call to the origin are in progress. So waits side by side count once,
// a wait for another reader's fetch counts, and reading ahead of a busy program does not.
type Stopwatch struct {
	mu              sync.Mutex
	requests, calls int
	waits           timer
}

// AddRequests is called with 1 as a program's request begins, and with -1 as it ends.
func (s *Stopwatch) AddRequests(delta int) { s.add(&s.requests, delta) }

// Requests is how many of the programs' requests are in progress.
func (s *Stopwatch) Requests() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

func (s *Stopwatch) addCalls(delta int) { s.add(&s.calls, delta) }

func (s *Stopwatch) add(count *int, delta int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*count += delta
	s.waits.run(s.requests > 0 && s.calls > 0)
}

// Total includes a wait that is still going on.
func (s *Stopwatch) Total() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.waits.total()
}

// timer adds up the periods in which it runs.
type timer struct {
	since time.Time // zero while it stands still
	past  time.Duration
}

func (t *timer) run(wanted bool) {
	switch running := !t.since.IsZero(); {
	case wanted && !running:
		t.since = time.Now()
	case !wanted && running:
		t.past += time.Since(t.since)
		t.since = time.Time{}
	}
}

func (t *timer) total() time.Duration {
	if t.since.IsZero() {
		return t.past
	}
	return t.past + time.Since(t.since)
}
