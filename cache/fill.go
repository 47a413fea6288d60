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

// Reason says why a file is copied before anyone reads it. That decides what the copy may evict.
type Reason uint8

const (
	// Speculative is for a file that may be read soon. It takes free room only, and until it is read
	// it is the first to be evicted.
	Speculative Reason = iota
	// Expected is for one chunk that an earlier start of the job has read. It makes room as a read would.
	Expected
	// Requested is for a file that a user has named. It evicts what its [Room] allows, and waits for
	// a slow ledger or disk.
	Requested
)

// Fill asks for a copy of a version, which must not be empty, of the file at an absolute path.
type Fill struct {
	Path    string
	Version Version
	Source  Source
	Reason  Reason
	Chunk   int64 // for Expected
	Room    Room  // for Requested
	// Progress, if set, is told of bytes as they become present, and of none while waiting.
	// Its error ends the fill.
	Progress func(bytes int64) error
}

// Fill copies a file or a chunk, and reports whether there was room for all of it. Unlike a read, it
// starts no read-ahead, counts as no hit, and fetches nothing that it has no room for.
func (c *Cache) Fill(f Fill) (complete bool, err error) {
	r := c.openToFill(f)
	defer r.Close()
	job := r.jobFor(f)
	complete, broken, err := r.fill(job)
	if broken && err == nil { // An entry that proves to be gone is replaced once.
		complete, _, err = r.fill(job)
	}
	return complete, err
}

func (c *Cache) openToFill(f Fill) *Reader {
	v := c.view
	v.load(f.Path)
	if f.Reason != Speculative {
		return c.Open(f.Path, f.Version, f.Source)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	r := c.openLocked(f.Path, f.Version, f.Source, false)
	if !r.entry.used && !r.entry.Whole() {
		r.entry.guessed = true
	}
	return r
}

// fillJob is a run of chunks to fetch. Past the file's last chunk it goes on with the first.
type fillJob struct {
	why          purpose
	first, count int64
	parallel     int
	progress     func(bytes int64) error // may be nil
	reported     int64                   // bytes, so that a second try reports none twice
}

func (r *Reader) wholeFile(why purpose, parallel int) *fillJob {
	return &fillJob{why: why, first: r.firstToFill(), count: r.version.Chunks(), parallel: parallel}
}

func (r *Reader) jobFor(f Fill) (job *fillJob) {
	switch f.Reason {
	case Speculative:
		job = r.wholeFile(purpose{right: wire.RightFree}, 1)
	case Expected:
		job = &fillJob{why: purpose{right: wire.RightEarned}, first: f.Chunk, parallel: 1}
		if 0 <= f.Chunk && f.Chunk < r.version.Chunks() { // The file may have shrunk since.
			job.count = 1
		}
	case Requested:
		job = r.wholeFile(purpose{right: wire.RightFree, patient: true}, maxAhead/2)
		if f.Room.given {
			job.why.right = wire.RightClaimed
			job.why.claim = f.Room.claim
		}
	}
	job.progress = f.Progress
	return job
}

// report tells of the job's progress, now that it has found that many bytes present in all.
func (job *fillJob) report(present int64) error {
	if job.progress == nil {
		return nil
	}
	news := max(0, present-job.reported)
	job.reported += news
	return job.progress(news)
}

// fill fetches the job's absent chunks, until one fails or the reader closes.
func (r *Reader) fill(job *fillJob) (complete, broken bool, err error) {
	v := r.view
	e := r.enter()
	v.mu.Unlock()
	if e == nil {
		return false, false, nil
	}
	defer v.release(e)
	var running []*fetch
	var seen, present int64
	for ; ; running = running[1:] {
		v.mu.Lock()
		for ; r.entry == e && seen < job.count && len(running) < job.parallel; seen++ {
			next := (job.first + seen) % r.version.Chunks()
			switch f := e.use.fetches[next]; {
			case e.Has(next):
				present += r.version.ChunkLength(next)
			case f != nil:
				running = append(running, f)
			default:
				running = append(running, r.startLocked(next, job.why))
			}
		}
		v.mu.Unlock()
		if err := job.report(present); err != nil || len(running) == 0 {
			return seen == job.count && len(running) == 0, false, err
		}
		f := running[0]
		if err := f.wait(func() error { return job.report(present) }); err != nil {
			return false, false, err
		}
		v.mu.Lock()
		stored, broken := e.Has(f.chunk), e.broken
		v.mu.Unlock()
		if !stored {
			return false, broken, f.err
		}
		present += r.version.ChunkLength(f.chunk)
	}
}
