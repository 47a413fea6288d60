package cache

import (
	"errors"
	"iter"
	"slices"
	"syscall"

	"stagefs/cache/internal/copyfile"
	"stagefs/cache/internal/store"
	"stagefs/cache/internal/wire"
)

// Source is where a version's bytes come from.
type Source interface {
	// Read returns exactly that range of that version, or an error. The bytes are valid until
	// free is called. It gives up when giveUp, which is nil for a shared fetch, gives an error.
	Read(off int64, size int, giveUp func() error) (data []byte, free func(), err error)
}

const (
	// triesPerChunk allows for learning that a chunk is there, finding it damaged, and fetching it.
	triesPerChunk = 4
)

// Reader reads one version of one file. It is safe for concurrent use.
type Reader struct {
	cache   *Cache
	view    *view
	path    string
	version store.Version
	source  Source
	lent    bool // it reads for another cache; see [Cache.Lend]

	// Guarded by view.mu.
	entry   *entry // nil once closed
	counts  bool   // its use counts for the order of eviction
	unread  int64  // fetched for this reader, and not yet counted as misses
	denied  int64  // bytes fetched without room since the last miss was recorded
	pattern pattern
}

// Open starts reading a version, which must not be empty, of the file at an absolute path.
// The copy of any other version is dropped.
func (c *Cache) Open(path string, version Version, source Source) *Reader {
	c.view.mu.Lock()
	defer c.view.mu.Unlock()
	r := c.openLocked(path, version, source, true)
	if r.entry.guessed {
		r.entry.guessed = false
		r.unread = version.Size
	}
	return r
}

func (c *Cache) openLocked(path string, version Version, source Source, counts bool) *Reader {
	v := c.view
	r := &Reader{cache: c, view: v, path: path, version: version, source: source, counts: counts}
	if old := v.findLocked(path); old != nil && !old.isOf(r.version) {
		v.dropLocked(old)
		v.outbox.report.Outdated = appendHint(v.outbox.report.Outdated, old.ID)
		v.link.FlushSoon()
	}
	r.attachLocked()
	v.listLocked(r.entry.dir) // Without an earlier Load, this is how the ledger learns of the hold.
	return r
}

// attachLocked holds the version's entry, making one if need be.
func (r *Reader) attachLocked() {
	v := r.view
	listed := v.findLocked(r.path)
	switch {
	case listed == nil:
		r.entry = v.addLocked(r.path, store.Copy{Version: r.version})
	case !listed.isOf(r.version):
		r.entry = &entry{Copy: store.Copy{Version: r.version}, dir: listed.dir, name: listed.name, dropped: true}
		v.packLocked(listed)
	default:
		r.entry = listed
	}
	v.holdLocked(r.entry)
	if r.counts && !r.entry.used {
		r.entry.used = true
		v.reportLocked(r.entry)
	}
}

// enter holds the reader's entry for one call, after replacing it if it is broken. It returns
// with the view locked, and with nil if the reader is closed.
func (r *Reader) enter() *entry {
	v := r.view
	v.mu.Lock()
	for r.entry != nil && r.entry.broken {
		old := r.entry
		r.dropKeptLocked()
		r.attachLocked()
		v.mu.Unlock()
		v.release(old)
		v.mu.Lock()
	}
	if r.entry != nil {
		v.holdLocked(r.entry)
	}
	return r.entry
}

// Close ends reading. Calls in progress finish from the source.
func (r *Reader) Close() {
	v := r.view
	v.mu.Lock()
	e := r.entry
	if e != nil {
		r.dropKeptLocked()
		r.recordMissLocked()
		r.entry = nil
	}
	v.mu.Unlock()
	if e != nil {
		v.release(e)
	}
}

// Complete reports whether all of the version is known to be cached.
func (r *Reader) Complete() bool {
	r.view.mu.Lock()
	defer r.view.mu.Unlock()
	return r.entry != nil && r.entry.Whole() && !r.entry.broken
}

// count books size bytes as hits or misses.
func (r *Reader) count(size int64) {
	r.view.mu.Lock()
	missed := min(size, r.unread)
	r.unread -= missed
	r.view.mu.Unlock()
	r.cache.counters.Miss.Add(missed)
	r.cache.counters.Hit.Add(size - missed)
}

// ReadAt fills dest, which must lie within the version. The only errors are the source's and
// those of giveUp, which is polled while waiting.
func (r *Reader) ReadAt(dest []byte, off int64, giveUp func() error) error {
	for len(dest) > 0 {
		part := dest[:min(int64(len(dest)), ChunkSize-off%ChunkSize)]
		if err := r.readInChunk(part, off, giveUp); err != nil {
			return err
		}
		dest = dest[len(part):]
		off += int64(len(part))
	}
	return nil
}

// ReadIfInMemory reads all of a version that has one chunk, unless that could wait for the disk or
// the source. It returns the version's size, or zero if [Reader.ReadAt] is needed.
func (r *Reader) ReadIfInMemory(dest []byte) (size int) {
	if r.version.Size > min(ChunkSize, int64(len(dest))) {
		return 0
	}
	v := r.view
	v.mu.Lock()
	e := r.entry
	if e == nil || !e.Whole() || e.broken {
		v.mu.Unlock()
		return 0
	}
	id, chunk := e.ID, e.chunk(0)
	v.mu.Unlock()
	if !v.disk.ReadIfInMemory(id, dest[:r.version.Size], chunk) {
		return 0
	}
	r.count(r.version.Size)
	return int(r.version.Size)
}

// step is what one try at a read leads to.
type step int

const (
	stepDone step = iota
	stepRetry
	stepBypass
)

func (r *Reader) readInChunk(dest []byte, off int64, giveUp func() error) error {
	next := stepRetry
	for try := 0; try < triesPerChunk && next == stepRetry; try++ {
		var err error
		next, err = r.tryRead(dest, off, try == 0, giveUp)
		if err != nil {
			return err
		}
	}
	if next != stepDone {
		return r.bypass(dest, off, giveUp)
	}
	r.count(int64(len(dest)))
	return nil
}

func (r *Reader) tryRead(dest []byte, off int64, first bool, giveUp func() error) (step, error) {
	v, number := r.view, off/ChunkSize
	e := r.enter()
	if e == nil {
		v.mu.Unlock()
		return stepBypass, nil
	}
	defer v.release(e)
	var f *fetch
	if kept := e.use.fetches[number]; !e.Has(number) || kept != nil && kept.finished {
		f = r.demandLocked(number)
	}
	if first {
		r.readAheadLocked(off, int64(len(dest)))
	}
	if f != nil {
		v.mu.Unlock()
		return f.serve(r, dest, off, giveUp)
	}
	file, chunk := v.fileLocked(e), e.chunk(number)
	v.mu.Unlock()
	err := file.ReadAt(dest, off, chunk)
	switch {
	case err == nil:
		return stepDone, nil
	case r.condemn(e, number, err):
		return stepRetry, nil
	}
	return stepBypass, nil
}

// condemn gives up on an entry whose file gave an error, unless the file is merely out of reach.
// It reports whether it did. The ledger logs the causes that only it can judge.
func (r *Reader) condemn(e *entry, chunk int64, cause error) bool {
	if errors.Is(cause, copyfile.ErrUnavailable) {
		return false
	}
	errno, _ := errors.AsType[syscall.Errno](cause)
	v := r.view
	v.mu.Lock()
	known := e.broken
	e.broken = true
	v.dropLocked(e)
	if !known {
		v.outbox.report.Suspects = append(v.outbox.report.Suspects, wire.Suspect{ID: e.ID, Chunk: chunk, Errno: errno})
	}
	v.mu.Unlock()
	v.link.Flush()
	if !known && errno != syscall.ENOENT && !store.DiskFailed(cause) {
		r.cache.log.Warn("a cached copy is damaged, so the origin is read", "file", r.path, "cause", cause)
	}
	return true
}

func (r *Reader) bypass(dest []byte, off int64, giveUp func() error) error {
	data, free, err := r.source.Read(off, len(dest), giveUp)
	if err != nil {
		return err
	}
	defer free()
	size := int64(copy(dest, data))
	counters := r.cache.counters
	counters.Miss.Add(size)
	counters.Fetched.Add(size)
	counters.Bypassed.Add(size)
	r.view.mu.Lock()
	defer r.view.mu.Unlock()
	r.denied += size
	return nil
}

// Present yields the cached chunks in order, with their offsets. It does not use the source.
// A chunk is valid until the next, and is nil if it cannot be read or proves damaged.
func (r *Reader) Present() iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		v := r.view
		v.load(r.path)
		e := r.enter()
		if e == nil {
			v.mu.Unlock()
			return
		}
		defer v.release(e)
		numbers := slices.Collect(e.Chunks())
		v.mu.Unlock()
		buffer := make([]byte, min(ChunkSize, r.version.Size))
		for _, number := range numbers {
			v.mu.Lock()
			file, chunk := v.fileLocked(e), e.chunk(number)
			v.mu.Unlock()
			data := buffer[:r.version.ChunkLength(number)]
			if err := file.ReadAt(data, number*ChunkSize, chunk); err != nil {
				r.condemn(e, number, err)
				data = nil
			}
			if !yield(number*ChunkSize, data) {
				return
			}
		}
	}
}
