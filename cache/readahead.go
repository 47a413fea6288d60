package cache

import "slices"

const (
	// maxAhead is how many fetches a user may have running that nobody has asked for yet.
	maxAhead = 16
	// A run shorter than streamFrom may be a look at a header.
	streamFrom = 512 << 10
	// maxStreams is how many places in one file can be read in sequence at once.
	maxStreams = 32
	// A file is hot once this many scattered reads have missed, and a sixteenth of its chunks.
	hotMisses = 8
)

// pattern is what a reader's reads have looked like.
type pattern struct {
	streams   []stream // most recent last
	streaming bool     // the last read continued a long run
	scattered int64    // misses outside any long run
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
	s.next, s.length = max(s.next, off+size), s.length+size
	p.streams, p.streaming = append(p.streams, s), s.length >= streamFrom
	return &p.streams[len(p.streams)-1]
}

// readAhead notes a read, and starts on the chunks that a long run will want. The caller holds mu.
func (r *Reader) readAhead(off, size int64) {
	e := &r.item.Value
	if e.partial == nil || e.chunks() == 1 {
		return
	}
	s, chunk := r.pattern.follow(off, size), off/ChunkSize
	if !r.pattern.streaming {
		return
	}
	if passed := e.use.fetches[chunk-2]; passed != nil && passed.finished {
		passed.drop()
	}
	end := min(e.chunks(), chunk+1+min(maxAhead, 4*s.length/ChunkSize))
	for s.started = max(s.started, chunk+1); s.started < end && r.user.ahead < maxAhead; s.started++ {
		if !e.has(s.started) && e.use.fetches[s.started] == nil {
			r.start(s.started, purpose{rights: r.claim(), keep: !r.pattern.slow, ahead: true})
		}
	}
}

// noteMiss copies the rest of a file in the background once it proves hot. The caller holds mu.
func (r *Reader) noteMiss() {
	p, e := &r.pattern, &r.item.Value
	if !p.streaming {
		p.scattered++
	}
	if p.hot || p.scattered < max(hotMisses, e.chunks()/16) || e.version.Size > r.user.cache.ledger.limit {
		return
	}
	p.hot = true
	may := r.claim()
	go func() { _, _ = r.fill(may, maxAhead/4, func(int64) error { return nil }) }()
}
