package cache

import (
	"hash/maphash"
	"math/rand/v2"
	"time"
)

const (
	// maxKept is how many chunks a user may have in memory for want of room on the disk.
	maxKept = 32
	// keptFor frees those of a reader that has stopped.
	keptFor = 30 * time.Second
)

var missSeed = maphash.MakeSeed()

// fetch brings one chunk, for all who want it. It is never given up on a reader's behalf.
type fetch struct {
	reader *Reader // whose source it uses
	item   *item
	use    *use
	chunk  int64
	done   chan struct{}

	// Set before done closes. With neither data nor err, there was no room.
	data   []byte
	free   func()
	err    error
	stored bool

	// Guarded by Cache.mu.
	finished bool
	holders  int // use.fetches, and waiters
	served   int
	expiry   *time.Timer // set while it is kept in memory
}

// purpose says how a fetch behaves.
type purpose struct {
	rights rights
	keep   bool // without room, fetch all the same and keep the bytes for the reader
	ahead  bool // it counts against the user's allowance
}

// claim returns what this reader may displace. The caller holds mu.
func (r *Reader) claim() rights {
	if r.denied >= r.version.Size {
		r.recordMiss()
	}
	if !r.rights.displace {
		r.rights = rights{true, r.user.cache.policy.Claim(maphash.String(missSeed, r.path))}
	}
	return r.rights
}

// recordMiss tells the policy of one miss for each time that the file's length is read without
// room, on average. So looks at a header do not pass for epochs, nor a file that stays mapped
// for a single use. The caller holds mu.
func (r *Reader) recordMiss() {
	if r.denied > 0 && 2*r.denied > rand.Int64N(r.version.Size) {
		r.user.cache.policy.Miss(maphash.String(missSeed, r.path))
	}
	r.denied, r.rights = 0, rights{}
}

// demand joins or starts the fetch of a chunk that is being read. The caller holds mu, and must leave.
func (r *Reader) demand(chunk int64) *fetch {
	f := r.item.Value.use.fetches[chunk]
	if f == nil {
		f = r.start(chunk, purpose{rights: r.claim(), keep: r.version.Size <= ChunkSize})
		r.noteMiss()
	}
	f.holders++
	return f
}

// start begins a fetch of a chunk that is neither present nor on its way. The caller holds mu.
func (r *Reader) start(chunk int64, why purpose) *fetch {
	c := r.user.cache
	f := &fetch{reader: r, item: r.item, use: c.hold(r.item), chunk: chunk, done: make(chan struct{}), holders: 1}
	if f.use.fetches == nil {
		f.use.fetches = map[int64]*fetch{}
	}
	f.use.fetches[chunk] = f
	c.fills++
	if why.ahead {
		r.user.ahead++
	}
	go f.run(why)
	return f
}

func (f *fetch) run(why purpose) {
	r, u := f.reader, f.reader.user
	c := u.cache
	room, hasRoom := c.reserve(f.item, f.chunk, why.rights)
	c.mu.Lock()
	keep := !hasRoom && why.keep && u.kept < maxKept && r.item == f.item
	if keep {
		u.kept++
	}
	c.mu.Unlock()
	if hasRoom || keep {
		f.data, f.free, f.err = r.source.Read(f.chunk*ChunkSize, int(f.item.Value.chunkLength(f.chunk)), nil)
	}
	if hasRoom {
		if f.err == nil {
			if err := room.store(f.data); err != nil {
				c.writeFailed(f.item, err)
			} else {
				f.stored = true
			}
		}
		room.cancel()
	}

	size := int64(len(f.data))
	u.counters.Fetched.Add(size)
	c.mu.Lock()
	f.finished = true
	c.fills--
	r.unread += size
	if why.ahead {
		u.ahead--
	}
	if !f.stored {
		u.counters.Bypassed.Add(size)
		r.denied += size
	}
	if keep {
		f.expiry = time.AfterFunc(keptFor, f.expire)
	}
	if !keep || f.err != nil || r.item != f.item {
		f.drop()
	}
	c.mu.Unlock()
	c.release(f.item)
	close(f.done)
}

func (f *fetch) wait(giveUp func() error) error {
	select {
	case <-f.done:
		return nil
	default:
	}
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for {
		select {
		case <-f.done:
			return nil
		case <-ticker.C:
			if err := giveUp(); err != nil {
				return err
			}
		}
	}
}

func (f *fetch) copyTo(dest []byte, off int64) bool {
	if f.data != nil {
		copy(dest, f.data[off%ChunkSize:])
	}
	return f.data != nil
}

// leave ends a waiter's hold, after it took that many bytes. The caller holds mu.
func (f *fetch) leave(served int) {
	if f.served += served; f.finished && f.served >= len(f.data) {
		f.drop()
	}
	f.unhold()
}

// drop makes a finished fetch unavailable to further readers. The caller holds mu.
func (f *fetch) drop() {
	if f.use.fetches[f.chunk] != f {
		return
	}
	delete(f.use.fetches, f.chunk)
	if f.expiry != nil {
		f.expiry.Stop()
		f.reader.user.kept--
	}
	f.unhold()
}

func (f *fetch) unhold() {
	if f.holders--; f.holders == 0 && f.free != nil {
		f.free()
	}
}

func (f *fetch) expire() {
	c := f.reader.user.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	f.reader.pattern.slow = true
	f.drop()
}

// dropKept frees the chunks that are in memory for this reader. The caller holds mu.
func (r *Reader) dropKept() {
	for _, f := range r.item.Value.use.fetches {
		if f.finished && f.reader == r {
			f.drop()
		}
	}
}
