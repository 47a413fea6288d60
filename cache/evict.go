package cache

import (
	"iter"
	"slices"

	"stagefs/cache/internal/wire"
)

// pathsPerCall keeps one eviction from holding up the index's saves for long.
const pathsPerCall = 4096

// Copy describes an entry.
type Copy struct {
	Path   string
	Bytes  int64
	Pinned bool
}

// Copies yields what is cached at and below path. The loop's body may take its time.
func (c *Cache) Copies(path string) iter.Seq[Copy] {
	return func(yield func(Copy) bool) {
		reply, _ := c.link.Call(wire.Call{Op: wire.OpCopies, Path: path}, longCall)
		for _, found := range reply.Copies {
			if !yield(Copy(found)) {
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

// Evicted counts what an eviction did.
type Evicted struct {
	Files, Bytes int64
	InUse        int64 // files that stay because they are open, mapped or pinned
}

// Evict drops the entries of those paths, unless they are in use.
func (c *Cache) Evict(paths []string) (done Evicted) {
	for batch := range slices.Chunk(paths, pathsPerCall) {
		reply, _ := c.link.Call(wire.Call{Op: wire.OpEvict, Paths: batch}, longCall)
		done.Files += reply.Files
		done.Bytes += reply.Bytes
		done.InUse += reply.InUse
	}
	return done
}

// Clean drops every entry that is not in use, and shrinks the index to fit the rest.
func (c *Cache) Clean() Evicted {
	reply, _ := c.link.Call(wire.Call{Op: wire.OpClean}, longCall)
	return Evicted{Files: reply.Files, Bytes: reply.Bytes, InUse: reply.InUse}
}
