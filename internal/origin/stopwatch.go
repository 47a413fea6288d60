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
	since           time.Time // zero while it stands still
	total           time.Duration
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
	waiting := s.requests > 0 && s.calls > 0
	switch running := !s.since.IsZero(); {
	case waiting && !running:
		s.since = time.Now()
	case !waiting && running:
		s.total += time.Since(s.since)
		s.since = time.Time{}
	}
}

// Total includes a wait that is still going on.
func (s *Stopwatch) Total() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.since.IsZero() {
		return s.total
	}
	return s.total + time.Since(s.since)
}
