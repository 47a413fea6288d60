package cache

import "stagefs/cache/internal/wire"

// SharedSource is a Source that other caches read too, and of which each keeps a part.
type SharedSource interface {
	Source
	// KeptElsewhere reports whether another cache keeps the chunk at an offset. A copy of such a
	// chunk takes only spare room, unless a user has asked for it.
	KeptElsewhere(off int64) bool
	// Position is where this cache starts to fill a whole file, as a share of its length from 0 up
	// to 1. Caches that fill one file together then do not all wait for the same chunk.
	Position() float64
	// Window is the most fetches that should be running ahead of readers now.
	Window() int
}

// rightTo narrows a fetch's right to make room.
func (r *Reader) rightTo(chunk int64, why purpose) wire.Right {
	if r.lent {
		return wire.RightFree
	}
	shared, isShared := r.source.(SharedSource)
	if !isShared || why.patient || !shared.KeptElsewhere(chunk*ChunkSize) {
		return why.right
	}
	// Other caches' requests evict nothing, so half of the room stays free for them.
	state, _ := r.view.link.State()
	if state.Free > state.Limit/2 {
		return wire.RightFree
	}
	return wire.RightNone
}

// firstToFill is the chunk at which a fill of the whole version starts.
func (r *Reader) firstToFill() int64 {
	shared, isShared := r.source.(SharedSource)
	if !isShared {
		return 0
	}
	return int64(shared.Position() * float64(r.version.Chunks()))
}

// window is how many fetches may run ahead of readers.
func (r *Reader) window() int {
	shared, isShared := r.source.(SharedSource)
	if !isShared {
		return maxAhead
	}
	return shared.Window()
}

// Lend is [Reader.ReadAt] on behalf of another cache, for a range within one chunk. What it has to
// fetch is kept in free room only, and never in place of a later version. It starts no read-ahead,
// and is no hit or miss.
func (c *Cache) Lend(path string, version Version, source Source, dest []byte, off int64) error {
	if r := c.openToLend(path, version, source); r != nil {
		defer r.closeLent()
		for range triesPerChunk {
			next, err := r.tryRead(dest, off, false, func() error { return nil })
			if err != nil || next == stepDone {
				return err
			}
			if next == stepBypass {
				break
			}
		}
	}
	data, free, err := source.Read(off, len(dest), nil)
	if err != nil {
		return err
	}
	defer free()
	c.counters.Fetched.Add(int64(copy(dest, data)))
	return nil
}

// openToLend gives nil if opening would drop a copy that is not known to be older.
func (c *Cache) openToLend(path string, version Version, source Source) *Reader {
	v := c.view
	v.load(path)
	v.mu.Lock()
	defer v.mu.Unlock()
	held := v.findLocked(path)
	if held != nil && !held.isOf(version) && held.Version.Ctime >= version.Ctime {
		v.packLocked(held)
		return nil
	}
	r := c.openLocked(path, version, source, true)
	r.lent = true
	return r
}

// closeLent records no miss, since misses earn a file the right to evict others.
func (r *Reader) closeLent() {
	r.view.mu.Lock()
	r.denied = 0
	r.view.mu.Unlock()
	r.Close()
}
