package prefetch

import (
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"
)

// planMemory is shared by the whole process. A job's user can send any number of plans to root's
// server, whose memory is outside the job's cgroup.
var planMemory = semaphore.NewWeighted(maxPlanBytes)

var errPlanMemory = errors.New("the prefetches that are running name too many files. Prefetch fewer at a time")

// memoryAccount is what one plan has taken of a budget.
type memoryAccount struct {
	budget *semaphore.Weighted

	mu     sync.Mutex
	taken  int64
	closed bool
}

// take reports whether the budget has that many bytes left, which the account then holds until it gives them back.
func (a *memoryAccount) take(bytes int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed || !a.budget.TryAcquire(int64(bytes)) {
		return false
	}
	a.taken += int64(bytes)
	return true
}

func (a *memoryAccount) giveBack(bytes int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.closed {
		a.budget.Release(int64(bytes))
		a.taken -= int64(bytes)
	}
}

func (a *memoryAccount) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.budget.Release(a.taken)
	a.taken = 0
	a.closed = true
}

// planSlots are the workers that the plans of one mount share.
type planSlots struct{ all, large *semaphore.Weighted }

func newPlanSlots() planSlots {
	return planSlots{all: semaphore.NewWeighted(planWorkers), large: semaphore.NewWeighted(largeWorkers)}
}

// limited is a source each of whose hints needs one of a number of slots.
type limited struct {
	finiteSource
	slots *semaphore.Weighted
}

// finiteSource can tell that it has no hint without being asked for one. It can thus end while
// others have all the slots. Each of its hints has a done.
type finiteSource interface {
	source
	isEmpty() bool
}

func (l limited) next() (hint, supply) {
	if l.isEmpty() {
		return hint{}, exhausted
	}
	if !l.slots.TryAcquire(1) {
		return hint{}, waiting
	}
	h, state := l.finiteSource.next()
	if state != ready {
		l.slots.Release(1)
		return hint{}, state
	}
	done := h.done
	h.done = func(result outcome) {
		done(result)
		l.slots.Release(1)
	}
	return h, ready
}
