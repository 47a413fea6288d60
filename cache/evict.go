package cache

import (
	"iter"
	"slices"

	"stagefs/cache/internal/wire"
)

// pathsPerCall keeps one eviction from holding up the index's saves for long.
const pathsPerCall = 4096

// Copies yields what is cached at and below path. The loop's body may take its time.
func (c *Cache) Copies(path string) iter.Seq[Copy] {
	return func(yield func(Copy) bool) {
		reply, _ := c.link.Call(wire.Call{Op: wire.OpCopies, Path: path}, longCall)
		for _, found := range reply.Copies {
			if !yield(found) {
				return
			}
		}
	}
}

// Forget drops the copy of a file that has changed, for every process. Its readers may finish with it.
func (c *Cache) Forget(path string) {
	v := c.view
	v.mu.Lock()
	v.dropLocked(v.findLocked(path))
	v.outbox.report.Forgets = appendHint(v.outbox.report.Forgets, path)
	v.mu.Unlock()
	// The report precedes any later call of ours. Other processes hear of it a moment later, and
	// until then the file's new version keeps them from the old copy.
	c.link.Flush()
}

// Evict drops the entries of those paths, unless they are in use.
func (c *Cache) Evict(paths []string) (done Evicted) {
	for batch := range slices.Chunk(paths, pathsPerCall) {
		reply, _ := c.link.Call(wire.Call{Op: wire.OpEvict, Paths: batch}, longCall)
		done.Add(reply.Evicted)
	}
	return done
}
