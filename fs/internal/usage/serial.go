package usage

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"stagefs/internal/service/control"
)

const (
	// period is short enough to tell a job's phases apart, and long enough for each of its threads to have a turn.
	period = 500 * time.Millisecond
	// bytesPerTrip makes bytes and round trips comparable, to find the threads with the most work.
	bytesPerTrip = 256 << 10
)

// serial finds the work that was done one thing after another. Eight workers that each wait a second
// make a job one second longer, and eight programs in turn make it eight. So of each period it
// keeps the heaviest chain of threads whose requests did not overlap.
type serial struct {
	began   time.Time
	threads map[uint32]*span
	total   control.Work
}

// span is one thread's work in a period.
type span struct {
	first, last time.Time
	work        control.Work
}

func (s *serial) add(thread uint32, start time.Time, work control.Work) {
	if s.threads == nil || start.Sub(s.began) > period {
		s.endPeriod()
		s.began = start
	}
	own := s.threads[thread]
	if own == nil {
		own = &span{first: start}
		s.threads[thread] = own
	}
	own.last = start.Add(work.Took)
	own.work.Add(work)
}

func (s *serial) endPeriod() {
	spans := slices.SortedFunc(maps.Values(s.threads), func(a, b *span) int { return a.last.Compare(b.last) })
	heaviest := make([]control.Work, 1, len(spans)+1) // for each number of spans, the best chain among them
	for i, next := range spans {
		before, _ := slices.BinarySearchFunc(spans[:i], next.first, func(s *span, at time.Time) int { return s.last.Compare(at) })
		chain := heaviest[before]
		chain.Add(next.work)
		heaviest = append(heaviest, slices.MaxFunc([]control.Work{chain, heaviest[i]}, byWeight))
	}
	s.total.Add(heaviest[len(spans)])
	s.threads = map[uint32]*span{}
}

func byWeight(a, b control.Work) int {
	return cmp.Or(cmp.Compare(a.Trips+a.Bytes/bytesPerTrip, b.Trips+b.Bytes/bytesPerTrip), cmp.Compare(a.Requests, b.Requests))
}
