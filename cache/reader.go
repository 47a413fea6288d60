package cache

import "time"

// Source is where a version's bytes come from.
type Source interface {
	// Read returns exactly that range of that version, or an error. The bytes are valid until
	// free is called. It gives up when giveUp, which is nil for a shared fetch, gives an error.
	Read(off int64, size int, giveUp func() error) (data []byte, free func(), err error)
}

// pollEvery is how often a waiting reader asks whether to give up.
const pollEvery = 100 * time.Millisecond

// Reader reads one version of one file. It is safe for concurrent use.
type Reader struct {
	user    *User
	path    string
	version Version
	source  Source
	name    string // the entry's own

	// Guarded by Cache.mu.
	item    *item // nil once closed
	guessed bool
	unread  int64 // fetched for this reader, and not yet counted as misses
	rights  rights
	denied  int64 // bytes fetched without room since the last miss was recorded
	pattern pattern
}

// Open starts reading a version, which must not be empty, of the file at an absolute path.
// The copy of any other version is dropped.
func (u *User) Open(path string, version Version, source Source) *Reader {
	r := u.open(path, version, source)
	c := u.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	e := &r.item.Value
	if e.users |= 1 << u.bit; e.ahead {
		e.ahead, r.guessed, r.unread = false, true, version.Size
	}
	return r
}

func (u *User) open(path string, version Version, source Source) *Reader {
	c := u.cache
	r := &Reader{user: u, path: path, version: version, source: source}
	c.lock()
	var doomed []*item
	if it := c.find(path); it != nil && it.Value.version != version {
		doomed = c.unlist(it)
	}
	r.attach()
	r.name = r.item.Value.name
	c.mu.Unlock()
	c.dispose(doomed)
	return r
}

// attach holds the version's entry, making one if need be. The caller holds mu.
func (r *Reader) attach() {
	c := r.user.cache
	listed := c.find(r.path)
	switch {
	case listed == nil:
		r.item = c.list(r.path, r.version)
	case listed.Value.version != r.version:
		r.item = &item{Value: entry{folder: listed.Value.folder, name: listed.Value.name, version: r.version, unlisted: true}}
	default:
		r.item = listed
	}
	if e := &r.item.Value; e.id == 0 {
		e.id, e.partial = c.newID(), &chunkSet{}
	}
	c.hold(r.item)
}

// enter holds the reader's entry for one call, after replacing it if it is broken. It returns
// with mu held, and with a nil entry if the reader is closed.
func (r *Reader) enter() (*item, *use) {
	c := r.user.cache
	for c.mu.Lock(); r.item != nil && r.item.Value.broken; c.mu.Lock() {
		old := r.item
		r.dropKept()
		r.attach()
		r.item.Value.users |= 1 << r.user.bit
		if _, pinned := r.user.pinned[old]; pinned {
			r.user.unpin(old)
			r.user.pin(r.item)
		}
		c.mu.Unlock()
		c.release(old)
	}
	if r.item == nil {
		return nil, nil
	}
	return r.item, c.hold(r.item)
}

// Close ends reading. Calls in progress finish from the source.
func (r *Reader) Close() {
	c := r.user.cache
	c.mu.Lock()
	it := r.item
	if it != nil {
		r.dropKept()
		r.recordMiss()
		r.item = nil
	}
	c.mu.Unlock()
	if it != nil {
		c.release(it)
	}
}

// Name is the last part of the path. A caller that keeps it for each file shares the cache's memory.
func (r *Reader) Name() string { return r.name }

// Guessed reports whether this is the first reader of a copy that [User.Guess] made.
func (r *Reader) Guessed() bool { return r.guessed }

// Complete reports whether all of the version is cached.
func (r *Reader) Complete() bool {
	r.user.cache.mu.Lock()
	defer r.user.cache.mu.Unlock()
	return r.item != nil && r.item.Value.partial == nil && !r.item.Value.broken
}

// count books size bytes as hits or misses. The caller holds mu.
func (r *Reader) count(size int64) {
	missed := min(size, r.unread)
	r.unread -= missed
	r.user.counters.Miss.Add(missed)
	r.user.counters.Hit.Add(size - missed)
}

// ReadAt fills dest, which must lie within the version. The only errors are the source's and
// those of giveUp, which is polled while waiting.
func (r *Reader) ReadAt(dest []byte, off int64, giveUp func() error) error {
	for len(dest) > 0 {
		part := dest[:min(int64(len(dest)), ChunkSize-off%ChunkSize)]
		if err := r.readInChunk(part, off, giveUp); err != nil {
			return err
		}
		dest, off = dest[len(part):], off+int64(len(part))
	}
	return nil
}

func (r *Reader) readInChunk(dest []byte, off int64, giveUp func() error) error {
	c, chunk := r.user.cache, off/ChunkSize
	// The second try is for a copy that proves damaged, or another reader's fetch that failed.
	for range 2 {
		it, u := r.enter()
		if it == nil {
			c.mu.Unlock()
			break
		}
		var f *fetch
		if !it.Value.has(chunk) {
			f = r.demand(chunk)
		}
		r.readAhead(off, int64(len(dest)))
		c.mu.Unlock()

		var done bool
		var err error
		if f == nil {
			done = c.readCopy(it, u, dest, off)
		} else if err = f.wait(giveUp); err == nil {
			done = f.copyTo(dest, off)
			if f.reader == r {
				err = f.err
			}
		}
		c.mu.Lock()
		noRoom := f != nil && f.finished && f.data == nil && f.err == nil
		if f != nil {
			f.leave(len(dest))
		}
		if done {
			r.count(int64(len(dest)))
		}
		c.mu.Unlock()
		if c.release(it); done || err != nil {
			return err
		} else if noRoom {
			break
		}
	}
	return r.bypass(dest, off, giveUp)
}

func (c *Cache) readCopy(it *item, u *use, dest []byte, off int64) bool {
	fd := c.readable(it, u)
	if fd == nil {
		return false
	}
	defer fd.Release()
	err := readFull(fd.N, dest, off)
	intact := c.intact(it, u, fd.N)
	if intact && err != nil {
		c.condemn(it, err)
	}
	return intact && err == nil
}

func (r *Reader) bypass(dest []byte, off int64, giveUp func() error) error {
	data, free, err := r.source.Read(off, len(dest), giveUp)
	if err != nil {
		return err
	}
	defer free()
	size := int64(copy(dest, data))
	counters := r.user.counters
	counters.Miss.Add(size)
	counters.Fetched.Add(size)
	counters.Bypassed.Add(size)
	r.user.cache.mu.Lock()
	defer r.user.cache.mu.Unlock()
	r.denied += size
	return nil
}
