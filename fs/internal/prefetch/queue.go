package prefetch

import (
	"context"
	"slices"
	"sync"
)

// supply says whether a source has a hint.
type supply uint8

const (
	// ready comes with a hint.
	ready supply = iota
	// waiting means that the source has none now, and that the queue will be woken when it may have.
	waiting
	// exhausted means that the source has no more, unless a hint that is still running leads to some.
	exhausted
)

// source gives hints. next must not wait, since it may be called inside the mount's lock.
type source interface {
	next() (hint, supply)
}

// queue has workers carry out the hints of its sources, which take turns. A hint is made only when a
// worker is free for it, so the queue stores none. Workers end when there is no work.
type queue struct {
	execute func(hint) outcome

	mu      sync.Mutex
	feeds   []*feed
	turn    int
	running int
}

// feed is a source that is in the queue.
type feed struct {
	source  source
	running int
	removed bool
	ended   chan struct{} // closed once it is removed and none of its hints is running
}

// add takes hints from a source until it is exhausted or ctx ends. The channel is closed after its last hint.
func (q *queue) add(ctx context.Context, s source) <-chan struct{} {
	f := &feed{source: s, ended: make(chan struct{})}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.feeds = append(q.feeds, f)
	if ctx.Err() != nil {
		q.removeLocked(f)
	}
	context.AfterFunc(ctx, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.removeLocked(f)
	})
	q.startLocked()
	return f.ended
}

// wake is for a source that may have new hints.
func (q *queue) wake() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.startLocked()
}

func (q *queue) removeLocked(f *feed) {
	if f.removed {
		return
	}
	f.removed = true
	q.feeds = slices.DeleteFunc(q.feeds, func(other *feed) bool { return other == f })
	if f.running == 0 {
		close(f.ended)
	}
}

// startLocked starts a worker for each hint, as far as there may be workers.
func (q *queue) startLocked() {
	for {
		h, f := q.takeLocked()
		if f == nil {
			return
		}
		go q.work(h, f)
	}
}

// takeLocked gives the next hint and its feed, or nil if there is no hint or no worker for it.
func (q *queue) takeLocked() (hint, *feed) {
	if q.running == workers {
		return hint{}, nil
	}
	for asked := 0; asked < len(q.feeds); asked++ {
		q.turn = (q.turn + 1) % len(q.feeds)
		f := q.feeds[q.turn]
		h, state := f.source.next()
		if state == ready {
			f.running++
			q.running++
			return h, f
		}
		if state == exhausted && f.running == 0 {
			q.removeLocked(f)
			return q.takeLocked()
		}
	}
	return hint{}, nil
}

func (q *queue) work(h hint, f *feed) {
	for f != nil {
		result := q.execute(h)
		if h.done != nil {
			h.done(result)
		}
		h, f = q.finish(f)
	}
}

// finish ends one of a feed's hints, and gives the worker its next.
func (q *queue) finish(f *feed) (hint, *feed) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running--
	f.running--
	if f.removed && f.running == 0 {
		close(f.ended)
	}
	h, next := q.takeLocked()
	if next != nil {
		q.startLocked()
	}
	return h, next
}
