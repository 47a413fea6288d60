package cache

import (
	"iter"
	"slices"
)

// Present yields the cached chunks in order, with their offsets. It does not use the source.
// A chunk is valid until the next, and is nil if the copy proves damaged.
func (r *Reader) Present() iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		c := r.user.cache
		it, u := r.enter()
		var chunks []int64
		if it != nil && it.Value.partial != nil {
			chunks = slices.Collect(it.Value.partial.all())
		} else if it != nil {
			for chunk := range it.Value.chunks() {
				chunks = append(chunks, chunk)
			}
		}
		c.mu.Unlock()
		if it == nil {
			return
		}
		defer c.release(it)
		buf := make([]byte, min(ChunkSize, r.version.Size))
		for _, chunk := range chunks {
			data := buf[:it.Value.chunkLength(chunk)]
			if !c.readCopy(it, u, data, chunk*ChunkSize) {
				data = nil
			}
			if !yield(chunk*ChunkSize, data) {
				return
			}
		}
	}
}
