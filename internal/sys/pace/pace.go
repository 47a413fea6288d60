// Package pace keeps a long loop under a lock from holding up everybody else.
package pace

import (
	"iter"
	"runtime"
)

// StepsPerLock is how many entries a long loop handles before it lets others have the lock.
const StepsPerLock = 512

// Pacer counts the steps of long loops. The zero value is ready.
type Pacer struct{ steps int }

// Step is for the end of each round of a loop, and gives up the lock now and then. The caller holds
// the lock, and must expect anything to have changed.
func (p *Pacer) Step(unlock, lock func()) {
	p.steps++
	if p.steps%StepsPerLock == 0 {
		unlock()
		runtime.Gosched()
		lock()
	}
}

// Loop yields what all does, with a [Pacer.Step] after each value.
func Loop[T any](all iter.Seq[T], unlock, lock func()) iter.Seq[T] {
	return func(yield func(T) bool) {
		var pacer Pacer
		for value := range all {
			if !yield(value) {
				return
			}
			pacer.Step(unlock, lock)
		}
	}
}
