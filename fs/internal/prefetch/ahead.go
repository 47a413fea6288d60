package prefetch

import (
	"sync"
	"time"

	"stagefs/cache"
	"stagefs/internal/origin"
)

// workers leaves most of the origin's workers to the calls that someone is waiting for.
const workers = 32

// maxDirectories bounds the memory. Past it, what was learnt of every directory is forgotten.
const maxDirectories = 20_000

// Ahead works ahead of a mount's programs. Its methods only take note, so they may be called inside
// a step. The work is done by a few goroutines, which stop when there is none.
type Ahead struct {
	tree     Tree
	cache    *cache.Cache
	ttl      time.Duration // at zero, only data is worth fetching
	stopping <-chan struct{}

	mu      sync.Mutex // never held during a call to the tree or the cache
	running int
	dirs    map[string]*directory
	busy    []*directory // those that may have work, the most recent last
	files   fileCredit
	walk    walk
}

// task is a piece of work. It runs without the mutex.
type task func()

// NewAhead works until stopping is closed.
func NewAhead(tree Tree, c *cache.Cache, ttl time.Duration, stopping <-chan struct{}) *Ahead {
	return &Ahead{tree: tree, cache: c, ttl: ttl, stopping: stopping, dirs: map[string]*directory{}, files: newFileCredit()}
}

// backgroundCaller gives up during an outage, since nobody is waiting for its answer.
func backgroundCaller(as *origin.Identity) origin.Caller {
	return origin.Caller{As: as, AllowStale: true}
}

// startLocked puts more workers to work, as far as there is any.
func (a *Ahead) startLocked() {
	for a.running < workers {
		first := a.nextLocked()
		if first == nil {
			return
		}
		a.running++
		go a.work(first)
	}
}

func (a *Ahead) work(next task) {
	for next != nil {
		next()
		a.mu.Lock()
		next = a.nextLocked()
		if next == nil {
			a.running--
		} else {
			a.startLocked()
		}
		a.mu.Unlock()
	}
}

// nextLocked serves first the directory that a program was last in, and a walk after all of those.
func (a *Ahead) nextLocked() task {
	select {
	case <-a.stopping:
		return nil
	default:
	}
	for len(a.busy) > 0 {
		d := a.busy[len(a.busy)-1]
		if next := a.nextInDirectoryLocked(d); next != nil {
			return next
		}
		d.busy = false
		a.busy = a.busy[:len(a.busy)-1]
	}
	return a.nextInWalkLocked()
}

func (a *Ahead) markBusyLocked(d *directory) {
	if !d.busy {
		d.busy = true
		a.busy = append(a.busy, d)
	}
}

// Forget drops what was learnt of every directory, and the work that was to follow.
func (a *Ahead) Forget() {
	a.mu.Lock()
	defer a.mu.Unlock()
	clear(a.dirs)
	a.busy = nil
	a.walk = walk{}
}
