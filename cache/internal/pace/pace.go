// Package pace keeps a long loop under a lock from holding up everybody else.
package pace

import (
	"iter"
	"runtime"
)

// StepsPerLock is how many entries a long loop handles before it lets others have the lock.
const StepsPerLock = 512

// Loop yields what all does, and gives up the lock now and then. The caller holds the lock, and
// must expect anything to have changed between two steps.
func Loop[T any](all iter.Seq[T], unlock, lock func()) iter.Seq[T] {
	return func(yield func(T) bool) {
		steps := 0
		for value := range all {
			if !yield(value) {
				return
			}
			steps++
			if steps%StepsPerLock == 0 {
				unlock()
				runtime.Gosched()
				lock()
			}
		}
	}
}
