package step

import "sync"

// Roll counts the tasks that use a host's mounts, and remembers what is to be done only once for all of them.
type Roll struct {
	mu      sync.Mutex
	present int
	total   int
	claimed map[string]bool

	attending sync.WaitGroup
}

// Enter counts a task in. It fails once the last task has left, because the mounts are then ending.
func (r *Roll) Enter() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.present == 0 && r.total > 0 {
		return false
	}
	r.present++
	r.total++
	r.attending.Add(1)
	return true
}

// Leave counts a task out, and calls farewell with whether it was the last.
func (r *Roll) Leave(farewell func(last bool)) {
	defer r.attending.Done()
	r.mu.Lock()
	r.present--
	last := r.present == 0
	r.mu.Unlock()
	farewell(last)
}

// Wait returns when every task has had its farewell. The first must have entered.
func (r *Roll) Wait() { r.attending.Wait() }

// Total is how many tasks have ever entered.
func (r *Roll) Total() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.total
}

// SomeHaveLeft reports whether any task has left.
func (r *Roll) SomeHaveLeft() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.present < r.total
}

// Claim reports whether this is the first call with that name of a chore.
func (r *Roll) Claim(chore string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.claimed[chore] {
		return false
	}
	if r.claimed == nil {
		r.claimed = map[string]bool{}
	}
	r.claimed[chore] = true
	return true
}
