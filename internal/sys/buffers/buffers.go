// Package buffers lends memory for file data. A new buffer for each chunk would have to be cleared,
// and the collector would run every few chunks.
package buffers

import (
	"math/bits"
	"sync"
)

const smallest = 4096

// pools has one for each power of two.
var pools [32]sync.Pool

// Borrow returns size bytes, with whatever their last user left in them. They are valid until free
// is called, which may be once or never.
func Borrow(size int) (buffer []byte, free func()) {
	class := bits.Len(uint(max(size, smallest) - 1))
	whole, ok := pools[class].Get().(*[]byte)
	if !ok {
		whole = new(make([]byte, 1<<class))
	}
	return (*whole)[:size], func() { pools[class].Put(whole) }
}
