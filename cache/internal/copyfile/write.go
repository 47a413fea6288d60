package copyfile

import (
	"cmp"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

// Write is one chunk to store.
type Write struct {
	Chunk   int64
	Data    []byte
	Empty   bool  // the ledger knows of no chunk in the file, which may not exist yet
	Vouched int64 // the ledger's word; see store.Copy
}

// Written is the result of a [Write].
type Written struct {
	Sum     uint32
	Vouched int64 // 0 if someone else may have changed the file
	Err     error
}

// Write stores a chunk, and waits up to limit for that. done is called exactly once, even if the
// disk answers long after Write has returned, and the data must stay valid until then.
func (f *File) Write(w Write, limit time.Duration, done func(Written)) {
	started := false
	f.disk.writes.Do(limit, func() {
		started = true
		vouched, err := f.write(w)
		done(Written{Sum: store.Checksum(w.Data), Vouched: vouched, Err: err})
	}, func() {
		if !started {
			done(Written{Err: ErrUnavailable})
		}
	})
}

func (f *File) write(w Write) (vouched int64, err error) {
	f.writing.Lock()
	defer f.writing.Unlock()
	flags := unix.O_RDWR
	if w.Empty {
		flags |= unix.O_CREAT
	}
	fd, err := f.descriptor(flags)
	if store.Transient(err) {
		return 0, ErrUnavailable
	} else if err != nil {
		return 0, err
	}
	defer fd.Release()
	if f.version.Chunks() == 1 { // There is nothing else in it to vouch for, or to keep checked.
		return 0, f.writeAndStamp(fd.N, w)
	}

	// Without a lease the write is made all the same, as another server may have the file open. The
	// chunks are then checked again. On a disk that has no leases at all, we take the small risk.
	leaseErr := f.lease(fd)
	if leaseErr == nil {
		defer f.endLease()
	}
	if errors.Is(leaseErr, unix.EAGAIN) {
		return 0, f.writeAndStamp(fd.N, w)
	}
	good, err := f.beginGuarded(fd.N, w)
	if err != nil {
		return 0, err
	}
	err = f.writeAndStamp(fd.N, w)
	return f.endGuarded(fd.N, good && err == nil), err
}

// beginGuarded reports whether the file holds just what was written to it.
func (f *File) beginGuarded(fd int, w Write) (good bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return false, err
	}
	if st.Nlink == 0 {
		return false, unix.ENOENT
	}
	f.checks.observe(&st, f.id)
	f.guarded = true
	isNew := w.Empty && st.Size == 0 && f.vouched == 0
	return isNew || store.Untouched(&st, f.id, max(f.vouched, w.Vouched)), nil
}

// endGuarded carries the checks over our own write, and the vouched ctime too if the file was good.
func (f *File) endGuarded(fd int, good bool) (vouched int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.guarded = false
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil {
		return 0
	}
	f.checks.ctime = st.Ctim.Nano()
	if !good {
		return 0
	}
	f.vouched = st.Ctim.Nano()
	return f.vouched
}

func (f *File) writeAndStamp(fd int, w Write) error {
	n, err := unix.Pwrite(fd, w.Data, w.Chunk*store.ChunkSize)
	if err == nil && n < len(w.Data) {
		err = unix.ENOSPC
	}
	return cmp.Or(err, store.Restamp(fd, f.id))
}
