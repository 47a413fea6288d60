package cache

import (
	"stagefs/cache/internal/link"
	"stagefs/cache/internal/wire"
)

// Room lets one prefetch evict entries that were last used before the prefetch began.
// Files of the same prefetch therefore never evict each other.
type Room struct {
	claim wire.Claim
	given bool
	// Bytes is the most that the cache could hold, with what is pinned left in place.
	Bytes int64
}

// Room is for one request to fill many files, which then do not displace each other.
func (c *Cache) Room() Room {
	reply, err := c.link.Call(wire.Call{Op: wire.OpRoom}, link.Limits{Answer: 2 * patience, Patience: patience})
	return Room{claim: reply.Claim, given: err == nil, Bytes: reply.Bytes}
}

// HasRoom reports whether that many bytes fit without displacing anything, as of the ledger's last word.
func (c *Cache) HasRoom(bytes int64) bool {
	<-c.Ready()
	free := c.State().Free
	return free > 0 && bytes <= free
}

// Fill copies the whole version, and reports whether there was room. progress is told of bytes
// as they become present, and of none while waiting; its error ends the fill.
func (r *Reader) Fill(room Room, progress func(bytes int64) error) (bool, error) {
	why := purpose{right: wire.RightFree, patient: true}
	if room.given {
		why.right = wire.RightClaimed
		why.claim = room.claim
	}
	r.view.load(r.path)
	// An entry that proves to be gone is replaced once, and its bytes are not reported twice.
	var reported, seen int64
	once := func(bytes int64) error {
		seen += bytes
		news := max(0, seen-reported)
		reported += news
		return progress(news)
	}
	complete, broken, err := r.fill(why, maxAhead/2, once)
	if broken && err == nil {
		seen = 0
		complete, _, err = r.fill(why, maxAhead/2, once)
	}
	return complete, err
}

// Guess copies a file that may be read soon, into free room only, and reports whether there was
// any. Until it is read, the copy is the first to be evicted.
func (c *Cache) Guess(path string, version Version, source Source) (bool, error) {
	v := c.view
	v.load(path)
	v.mu.Lock()
	r := c.openLocked(path, version, source, false)
	if !r.entry.used && !r.entry.Whole() {
		r.entry.guessed = true
	}
	v.mu.Unlock()
	defer r.Close()
	complete, _, err := r.fill(purpose{right: wire.RightFree}, 1, ignoreProgress)
	return complete, err
}

// FillChunk copies the chunk that holds an offset, and reports whether it is then cached. Unlike a
// read, it starts no read-ahead, counts as no hit, and fetches nothing that it has no room for.
func (r *Reader) FillChunk(off int64) (bool, error) {
	v, chunk := r.view, off/ChunkSize
	if off < 0 || off >= r.version.Size {
		return false, nil
	}
	e := r.enter()
	if e == nil {
		v.mu.Unlock()
		return false, nil
	}
	defer v.release(e)
	f, present := e.use.fetches[chunk], e.Has(chunk)
	if f == nil && !present {
		f = r.startLocked(chunk, purpose{right: wire.RightEarned})
	}
	v.mu.Unlock()
	if present {
		return true, nil
	}
	<-f.done
	v.mu.Lock()
	defer v.mu.Unlock()
	return e.Has(chunk), f.err
}

func ignoreProgress(int64) error { return nil }

// fill fetches every absent chunk, that many at once, until one fails or the reader closes.
func (r *Reader) fill(why purpose, parallel int, progress func(bytes int64) error) (complete, broken bool, err error) {
	v := r.view
	e := r.enter()
	v.mu.Unlock()
	if e == nil {
		return false, false, nil
	}
	defer v.release(e)
	var running []*fetch
	first, chunks := r.firstToFill(), r.version.Chunks()
	for seen := int64(0); ; running = running[1:] {
		present := int64(0)
		v.mu.Lock()
		for ; r.entry == e && seen < chunks && len(running) < parallel; seen++ {
			next := (first + seen) % chunks
			switch f := e.use.fetches[next]; {
			case e.Has(next):
				present += r.version.ChunkLength(next)
			case f != nil:
				running = append(running, f)
			default:
				running = append(running, r.startLocked(next, why))
			}
		}
		complete = e.Whole()
		v.mu.Unlock()
		if err := progress(present); err != nil || len(running) == 0 {
			return complete, false, err
		}
		f := running[0]
		if err := f.wait(func() error { return progress(0) }); err != nil {
			return false, false, err
		}
		v.mu.Lock()
		stored, broken := e.Has(f.chunk), e.broken
		v.mu.Unlock()
		if !stored {
			return false, broken, f.err
		}
		if err := progress(r.version.ChunkLength(f.chunk)); err != nil {
			return false, false, err
		}
	}
}
