package step

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/proc"
)

// Cores lets this process and its descendants run wherever one of the step's tasks may. A host starts
// with the affinity of one task, often a single core. It does not ask for every core, because without a
// cpuset those would include other jobs'.
type Cores struct {
	mu  sync.Mutex
	all unix.CPUSet
}

// OwnCores is where this process may run.
func OwnCores() (set unix.CPUSet) {
	_ = unix.SchedGetaffinity(0, &set) // It stays empty on a machine with more cores than a set holds.
	return set
}

// Add takes in one task's cores.
func (c *Cores) Add(task unix.CPUSet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.all
	for i := range task {
		c.all[i] |= task[i]
	}
	if c.all == before {
		return
	}
	// A thread that starts meanwhile may inherit the old set, so this goes on until it finds no new thread.
	done := map[int]bool{}
	for count := -1; count != len(done); {
		count = len(done)
		for _, thread := range familyThreads() {
			if !done[thread] {
				done[thread] = true
				_ = unix.SchedSetaffinity(thread, &c.all)
			}
		}
	}
}

func familyThreads() (threads []int) {
	for _, process := range proc.Family([]proc.Thread{proc.Thread(os.Getpid())}) {
		threads = append(threads, proc.ThreadsOf(int(process))...)
	}
	return threads
}
