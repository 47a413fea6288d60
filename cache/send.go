package cache

import (
	"errors"

	"stagefs/cache/internal/copyfile"
	"stagefs/cache/internal/store"
	"stagefs/cache/internal/wire"
)

// checkFirstUpTo is the largest copy that an open can afford to check before it goes to passthrough.
const checkFirstUpTo = 64 << 20

// Send offers the cache file to send, if it has the whole range and that matches its checksums, and
// reports whether send took it. No other program can change the file until send returns.
func (r *Reader) Send(off int64, size int, send func(fd int) bool) bool {
	v := r.view
	e := r.enter()
	if e == nil {
		v.mu.Unlock()
		return false
	}
	defer v.release(e)
	chunks := make([]copyfile.Chunk, 0, 2)
	for number := off / ChunkSize; number*ChunkSize < off+int64(size); number++ {
		if !e.Has(number) {
			v.mu.Unlock()
			return false
		}
		chunks = append(chunks, e.chunk(number))
	}
	if len(chunks) == 0 {
		v.mu.Unlock()
		return false
	}
	file := v.fileLocked(e)
	v.mu.Unlock()
	sent, bad, err := file.Send(off, int64(size), chunks, send)
	if err != nil {
		r.condemn(e, bad.Number, err)
	}
	if sent {
		r.count(int64(size))
		v.mu.Lock()
		if r.entry == e {
			r.readAheadLocked(off, int64(size))
		}
		v.mu.Unlock()
	}
	return sent
}

// Whole offers a read-only descriptor of a complete copy of at least 4 MiB to take, and reports
// whether it was taken. The copy is not evicted while any duplicate or mapping lasts.
//
// Reads through the descriptor are not checked. A copy of up to 64 MiB is checked before it is
// first offered. A larger one is offered unchecked if nobody else can have written to it, and
// otherwise only after a check in the background.
func (r *Reader) Whole(take func(fd int) bool) bool {
	if r.version.Size < store.PassthroughSize {
		return false
	}
	v := r.view
	v.load(r.path)
	e := r.enter()
	if e == nil {
		v.mu.Unlock()
		return false
	}
	defer v.release(e)
	if !e.Whole() {
		v.mu.Unlock()
		return false
	}
	file := v.fileLocked(e)
	checkFirst := r.version.Size <= checkFirstUpTo && !e.Unsummed()
	v.mu.Unlock()
	if checkFirst && !r.audit(e, file) {
		return false
	}
	v.mu.Lock()
	vouched := e.Vouched
	v.mu.Unlock()
	taken, err := file.Whole(vouched, take)
	switch {
	case errors.Is(err, copyfile.ErrUnvouched):
		r.startAudit(e, file)
	case err != nil:
		r.condemn(e, 0, err)
	case taken:
		r.count(r.version.Size)
	}
	return taken
}

// startAudit audits a held entry in the background.
func (r *Reader) startAudit(e *entry, file *copyfile.File) {
	v := r.view
	v.mu.Lock()
	defer v.mu.Unlock()
	if e.use.auditing {
		return
	}
	e.use.auditing = true
	v.holdLocked(e)
	go func() {
		defer v.release(e)
		r.audit(e, file)
		v.mu.Lock()
		defer v.mu.Unlock()
		e.use.auditing = false
	}()
}

// audit checks the chunks of a held, whole entry that this process has not checked yet. If all are
// good, it vouches for the file as it is now.
func (r *Reader) audit(e *entry, file *copyfile.File) (good bool) {
	v := r.view
	vouched, err := file.Audit(func(number int64) (copyfile.Chunk, bool) {
		v.mu.Lock()
		defer v.mu.Unlock()
		return e.chunk(number), !e.broken
	})
	if err != nil {
		r.condemn(e, 0, err)
		return false
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if vouched != e.Vouched {
		e.Vouched = vouched
		v.outbox.report.Vouches = appendHint(v.outbox.report.Vouches, wire.Vouch{ID: e.ID, Ctime: vouched})
		v.link.Flush()
	}
	return true
}
