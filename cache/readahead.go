package cache

import (
	"slices"

	"stagefs/cache/internal/wire"
)

const (
	// maxAhead is how many fetches a client may have running that nobody has asked for yet.
	maxAhead = 16
	// A run shorter than streamFrom may be a look at a header.
	streamFrom = 512 << 10
	// maxStreams is how many places in one file can be read in sequence at once.
	maxStreams = 32
	// aheadFactor is how far a run is read ahead, as a multiple of its length so far.
	aheadFactor = 2
	// A file is hot once scattered reads have missed a sixteenth of its chunks, in all its regions
	// alike. A mapped library is touched here and there too, but it has parts that nothing reads.
	regions = 8
)

// pattern is what a reader's reads have looked like.
type pattern struct {
	streams   []stream       // most recent last
	streaming bool           // the last read continued a long run
	scattered [regions]int64 // misses outside any long run
	hot       bool
	slow      bool // what was kept in memory for it went unread
}

// stream is a run of reads, each near the last. The kernel's own read-ahead reorders them a little.
type stream struct {
	next    int64 // where the run has got to
	length  int64
	started int64 // chunks before this one have been seen to
}

func (p *pattern) follow(off, size int64) *stream {
	at := slices.IndexFunc(p.streams, func(s stream) bool { return max(off-s.next, s.next-off) <= 4*size })
	s := stream{}
	switch {
	case at >= 0:
		s = p.streams[at]
		p.streams = slices.Delete(p.streams, at, at+1)
	case len(p.streams) == maxStreams:
		p.streams = slices.Delete(p.streams, 0, 1)
	}
	s.next = max(s.next, off+size)
	s.length += size
	p.streams = append(p.streams, s)
	p.streaming = s.length >= streamFrom
	return &p.streams[len(p.streams)-1]
}

// isReadAllOver asks of each region a quarter of its share of the misses. Once half the file has been
// missed, the rest costs no more than that did.
func (p *pattern) isReadAllOver(chunks int64) bool {
	var misses int64
	for _, inRegion := range p.scattered {
		misses += inRegion
	}
	even := slices.Min(p.scattered[:]) >= max(1, misses/(4*regions))
	return misses >= max(regions, chunks/16) && (even || 2*misses >= chunks)
}

// readAheadLocked notes a read, and starts on the chunks that a long run will want.
func (r *Reader) readAheadLocked(off, size int64) {
	e, chunks := r.entry, r.version.Chunks()
	if chunks == 1 {
		return
	}
	s, chunk := r.pattern.follow(off, size), off/ChunkSize
	if !r.pattern.streaming {
		return
	}
	if passed := e.use.fetches[chunk-2]; passed != nil && passed.finished {
		passed.dropLocked()
	}
	end := min(chunks, chunk+1+min(maxAhead, aheadFactor*s.length/ChunkSize))
	for s.started = max(s.started, chunk+1); s.started < end && r.cache.ahead < maxAhead; s.started++ {
		switch {
		case e.Has(s.started):
			r.prepareAheadLocked(s.started)
		case r.cache.ahead >= r.window():
			return
		case e.use.fetches[s.started] == nil:
			r.startLocked(s.started, purpose{right: wire.RightEarned, keep: !r.pattern.slow, ahead: true})
		}
	}
}

// prepareAheadLocked has a cached chunk read from the disk and checked, before the reader gets to it.
// If that fails, the reader will find out why.
func (r *Reader) prepareAheadLocked(number int64) {
	v, e := r.view, r.entry
	file, chunk := v.fileLocked(e), e.chunk(number)
	v.holdLocked(e)
	r.cache.ahead++
	go func() {
		defer v.release(e)
		_ = file.Prepare(chunk)
		v.mu.Lock()
		defer v.mu.Unlock()
		r.cache.ahead--
	}()
}

// Prepare reads a chunk of a path's copy from the disk and checks it, for a reader that is expected
// soon. It does nothing if the chunk is not cached. See [Cache.Load].
func (c *Cache) Prepare(path string, number int64) {
	v := c.view
	v.mu.Lock()
	e := v.findLocked(path)
	if e == nil {
		v.mu.Unlock()
		return
	}
	v.holdLocked(e)
	defer v.release(e)
	cached := 0 <= number && number < e.Version.Chunks() && e.Has(number)
	if !cached {
		v.mu.Unlock()
		return
	}
	file, chunk := v.fileLocked(e), e.chunk(number)
	v.mu.Unlock()
	_ = file.Prepare(chunk)
}

// noteMissLocked copies the rest of a file in the background once it proves hot.
func (r *Reader) noteMissLocked(chunk int64) {
	p, chunks := &r.pattern, r.version.Chunks()
	if !p.streaming {
		p.scattered[chunk*regions/chunks]++
	}
	if p.hot || !p.isReadAllOver(chunks) {
		return
	}
	state, _ := r.view.link.State()
	if r.version.Size > state.Limit {
		return
	}
	p.hot = true
	go func() { _, _, _ = r.fill(r.wholeFile(purpose{right: wire.RightEarned}, maxAhead/4)) }()
}
