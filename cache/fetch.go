package cache

import (
	"errors"
	"math/rand/v2"
	"syscall"
	"time"

	"stagefs/cache/internal/copyfile"
	"stagefs/cache/internal/link"
	"stagefs/cache/internal/store"
	"stagefs/cache/internal/wire"
)

const (
	// maxKept is how many chunks a client may have in memory for their readers.
	maxKept = 32
	// maxKeptStored is how many of those places may go to chunks that are on the disk too.
	maxKeptStored = maxAhead
)

// fetch brings one chunk, for all in this process who want it. It is never given up on a reader's behalf.
type fetch struct {
	reader *Reader // whose source it uses
	entry  *entry
	use    *use
	chunk  int64
	done   chan struct{}

	// Set before done closes.
	data []byte // nil unless it was read from the source
	free func()
	err  error

	// Guarded by view.mu.
	finished bool
	holders  int // use.fetches, waiters, and a write in progress
	served   int
	expiry   *time.Timer // set while it is kept in memory
}

// purpose says how a fetch behaves.
type purpose struct {
	right   wire.Right
	claim   wire.Claim
	keep    bool // a reader is coming, so the bytes are kept for it, and fetched even without room
	ahead   bool // it counts against the client's allowance
	patient bool // nobody is reading, so it waits for the ledger and the disk instead of going without
}

// recordMissLocked tells the policy of one miss for each time that the file's length is read
// without room, on average. So looks at a header do not pass for epochs, nor a file that stays
// mapped for a single use.
func (r *Reader) recordMissLocked() {
	if r.denied > 0 && 2*r.denied > rand.Int64N(r.version.Size) {
		report := &r.view.outbox.report
		report.Misses = appendHint(report.Misses, r.path)
		r.view.link.FlushSoon()
	}
	r.denied = 0
}

// demandLocked joins or starts the fetch of a chunk that is being read. The caller must call serve.
func (r *Reader) demandLocked(chunk int64) *fetch {
	f := r.entry.use.fetches[chunk]
	if f == nil {
		f = r.startLocked(chunk, purpose{right: wire.RightEarned, keep: r.version.Size <= ChunkSize})
		r.noteMissLocked(chunk)
	}
	f.holders++
	return f
}

// startLocked begins a fetch of a chunk that is neither present nor on its way.
func (r *Reader) startLocked(chunk int64, why purpose) *fetch {
	if r.denied >= r.version.Size {
		r.recordMissLocked()
	}
	r.view.holdLocked(r.entry)
	f := &fetch{reader: r, entry: r.entry, use: r.entry.use, chunk: chunk, done: make(chan struct{}), holders: 1}
	if f.use.fetches == nil {
		f.use.fetches = map[int64]*fetch{}
	}
	f.use.fetches[chunk] = f
	if why.ahead {
		r.cache.ahead++
	}
	go f.run(why)
	return f
}

func (f *fetch) run(why purpose) {
	r, c, v := f.reader, f.reader.cache, f.reader.view
	grant := f.reserve(why)
	granted := grant.Verdict == wire.Granted
	v.mu.Lock()
	keep := grant.Verdict == wire.NoRoom && why.keep && c.kept < maxKept && r.entry == f.entry
	if keep {
		c.kept++
	}
	v.mu.Unlock()
	if granted || keep {
		f.data, f.free, f.err = r.source.Read(f.chunk*ChunkSize, int(r.version.ChunkLength(f.chunk)), nil)
	}
	// This is counted before the chunk is stored, or a quick reader would take it for a hit.
	size := int64(len(f.data))
	c.counters.Fetched.Add(size)
	v.mu.Lock()
	r.unread += size
	v.mu.Unlock()
	if granted {
		f.store(grant, why)
	}

	v.mu.Lock()
	f.finished = true
	if why.ahead {
		c.ahead--
	}
	if !f.entry.Has(f.chunk) {
		c.counters.Bypassed.Add(size)
		r.denied += size
	}
	if granted && f.err == nil && r.entry == f.entry && f.isWorthKeepingLocked(why) {
		keep = true
		c.kept++
	}
	if keep {
		f.expiry = time.AfterFunc(keptFor, f.expire)
	}
	if !keep || f.err != nil || r.entry != f.entry {
		f.dropLocked()
	}
	v.mu.Unlock()
	v.release(f.entry)
	close(f.done)
}

// isWorthKeepingLocked is for a chunk that was given room. If its write has failed, each read would
// fetch all of it again. If it was stored, a run of reads would check all of it again after each of
// the read-ahead's writes.
func (f *fetch) isWorthKeepingLocked(why purpose) bool {
	kept := f.reader.cache.kept
	if !f.entry.Has(f.chunk) {
		return kept < maxKept
	}
	return why.ahead && why.keep && kept < maxKeptStored
}

func (why purpose) diskLimit() time.Duration {
	if why.patient {
		return patience
	}
	return copyfile.Limit
}

// reserve asks the ledger for the chunk, and waits while another process fetches it.
func (f *fetch) reserve(why purpose) wire.Reply {
	r, e, v := f.reader, f.entry, f.reader.view
	call := wire.Call{Op: wire.OpReserve, Path: r.path, Version: r.version, Chunk: f.chunk, Right: r.rightTo(f.chunk, why), Claim: why.claim}
	if !v.disk.MayWrite(r.version.Size, why.diskLimit()) {
		call.Right = wire.RightNone
	}
	limits := link.Limits{Answer: reserveLimit}
	if why.patient {
		limits = link.Limits{Answer: patience, Patience: patience}
	}
	for {
		v.mu.Lock()
		call.ID = e.ID
		outdated := e.ID == 0 && e.dropped // Asking would displace the version that replaced it.
		v.mu.Unlock()
		if outdated {
			return wire.Reply{Verdict: wire.NoRoom}
		}
		reply, err := v.link.Call(call, limits)
		if err != nil {
			return wire.Reply{Verdict: wire.NoRoom}
		}
		if reply.Verdict != wire.Busy {
			return f.accept(reply)
		}
	}
}

// accept applies a verdict to the entry. The ledger has described its copy just before, so the
// entry has the reply's ID unless it was dropped or replaced meanwhile.
func (f *fetch) accept(reply wire.Reply) wire.Reply {
	e, v := f.entry, f.reader.view
	v.mu.Lock()
	defer v.mu.Unlock()
	otherCopy := reply.ID != 0 && reply.ID != e.ID
	if otherCopy && reply.Verdict == wire.Granted {
		v.endFillLocked(wire.Outcome{ID: reply.ID, Chunk: f.chunk})
	}
	switch {
	case otherCopy || reply.Verdict == wire.Gone:
		e.broken = true
		v.dropLocked(e)
		return wire.Reply{Verdict: wire.Gone}
	case reply.Verdict == wire.Present:
		e.Add(f.chunk, reply.Sum)
	}
	return reply
}

// store writes the chunk into its room, and tells the ledger how that went. If the disk is slow,
// store returns first and the write goes on.
func (f *fetch) store(grant wire.Reply, why purpose) {
	e, v := f.entry, f.reader.view
	outcome := wire.Outcome{ID: grant.ID, Chunk: f.chunk}
	v.mu.Lock()
	if f.err != nil || e.broken {
		v.endFillLocked(outcome)
		v.mu.Unlock()
		return
	}
	if e.Has(f.chunk) { // The fill was given to another process, or an earlier ledger knew the chunk.
		outcome.Stored, outcome.Sum = !e.Unsummed(), e.Sum(f.chunk)
		v.endFillLocked(outcome)
		v.mu.Unlock()
		return
	}
	f.holders++
	v.holdLocked(e)
	file := v.fileLocked(e)
	write := copyfile.Write{Chunk: f.chunk, Data: f.data, Empty: grant.Empty}
	v.mu.Unlock()

	file.Write(write, why.diskLimit(), func(written copyfile.Written) {
		defer v.release(e)
		f.finishWrite(outcome, file, written)
	})
}

func (f *fetch) finishWrite(outcome wire.Outcome, file *copyfile.File, written copyfile.Written) {
	e, v := f.entry, f.reader.view
	outcome.Stored = written.Err == nil
	outcome.Sum = written.Sum
	outcome.Errno, _ = errors.AsType[syscall.Errno](written.Err)
	if outcome.Errno == syscall.ENOENT {
		f.reader.condemn(e, f.chunk, written.Err)
	}
	// The chunk appears and is reported in one step. Otherwise a reader could use it and end its
	// mount in between, and the ledger would never hear of it.
	v.mu.Lock()
	if outcome.Stored {
		e.Add(f.chunk, written.Sum)
	}
	v.endFillLocked(outcome)
	whole := e.Whole()
	f.unholdLocked()
	v.mu.Unlock()
	if whole && e.Version.Size >= store.PassthroughSize {
		_ = v.reportIfSound(e, file) // If others wrote a part, it is checked when passthrough wants it.
	}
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

// serve waits for the fetch on behalf of a reader that demanded it, and ends that reader's hold.
func (f *fetch) serve(r *Reader, dest []byte, off int64, giveUp func() error) (step, error) {
	err := f.wait(giveUp)
	if err == nil && f.data != nil {
		copy(dest, f.data[off%ChunkSize:])
	}
	r.view.mu.Lock()
	defer r.view.mu.Unlock()
	defer f.unholdLocked()
	if err != nil {
		return stepDone, err
	}
	f.served += len(dest)
	if f.served >= len(f.data) {
		f.dropLocked()
	}
	switch {
	case f.data != nil:
		return stepDone, nil
	case f.err != nil && f.reader == r:
		return stepDone, f.err
	case f.err != nil || f.entry.broken || f.entry.Has(f.chunk): // Another reader's error need not be ours.
		return stepRetry, nil
	}
	return stepBypass, nil
}

// dropLocked makes a finished fetch unavailable to further readers.
func (f *fetch) dropLocked() {
	if f.use.fetches[f.chunk] != f {
		return
	}
	delete(f.use.fetches, f.chunk)
	if f.expiry != nil {
		f.expiry.Stop()
		f.reader.cache.kept--
	}
	f.unholdLocked()
}

func (f *fetch) unholdLocked() {
	f.holders--
	if f.holders == 0 && f.free != nil {
		f.free()
	}
}

func (f *fetch) expire() {
	v := f.reader.view
	v.mu.Lock()
	defer v.mu.Unlock()
	f.reader.pattern.slow = true
	f.dropLocked()
}

// dropKeptLocked frees the chunks that are in memory for this reader.
func (r *Reader) dropKeptLocked() {
	for _, f := range r.entry.use.fetches {
		if f.finished && f.reader == r {
			f.dropLocked()
		}
	}
}
