package copyfile

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
	"stagefs/internal/base/descriptor"
)

const (
	// A lease is held for one write or one reply. The kernel offers no wait for its end that has a
	// deadline, so an open is tried again this often and this long.
	leaseRetryEvery = 500 * time.Microsecond
	leaseRetryFor   = 100 * time.Millisecond
	// leaseBackoff is how long a file is left alone after that: the lease's holder has been stopped.
	leaseBackoff = 5 * time.Second
)

// Chunk is what the ledger knows of a chunk that is present.
type Chunk struct {
	Number int64
	Sum    uint32
	// Unsummed is set for a copy from format 1, which is good for as long as it has the Vouched ctime.
	Unsummed bool
	Vouched  int64
}

// File is one cache file while it is in use. It is safe for concurrent use.
//
// A ctime shows another program's write afterwards. Twice that is too late: while we write, since
// our own write would cover it up, and while the kernel takes the file's pages for a reply. A lease
// fills both gaps. It is refused while others have the file open, and keeps them from opening it.
type File struct {
	disk    *Disk
	id      uint64
	version store.Version

	writing sync.Mutex // one write at a time

	mu        sync.Mutex // never held while waiting for the disk
	cell      descriptor.Cell
	writable  bool // of the descriptor in cell
	closed    bool
	leased    *descriptor.FD
	lessees   int
	skipUntil time.Time
	checks    *Checks
	guarded   bool          // our own write is in progress under a lease, so the ctime says nothing
	vouched   int64         // the ctime after our last write, if the file was good before it
	recent    *recentChunks // nil until it is needed
}

// File opens nothing yet. checks is what [File.Checks] last returned for this copy, or nil.
func (d *Disk) File(id uint64, version store.Version, checks *Checks) *File {
	if checks == nil {
		checks = &Checks{}
	}
	return &File{disk: d, id: id, version: version, checks: checks}
}

// Checks returns what is worth remembering for the copy's next File, or nil.
func (f *File) Checks() *Checks {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.checks.first == 0 && f.checks.later == nil {
		return nil
	}
	kept := *f.checks
	f.checks = &Checks{era: kept.era + 1} // A call that was given up on may still use these.
	return &kept
}

// Close closes the descriptor, once the calls in progress have ended.
func (f *File) Close() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.Reopen()
}

// Reopen drops the descriptor. Call it once the copy is whole: a writable one would keep other
// processes from their leases.
func (f *File) Reopen() {
	if fd := f.cell.Take(); fd != nil {
		fd.Release()
	}
}

// open opens the file anew. It may wait for the disk.
func (f *File) open(flags int) (int, error) {
	if err := f.disk.openDir(); err != nil {
		return -1, err
	}
	f.mu.Lock()
	skip := time.Now().Before(f.skipUntil)
	f.mu.Unlock()
	for start := time.Now(); ; time.Sleep(leaseRetryEvery) {
		fd, err := f.disk.dir.OpenFile(f.id, flags)
		if !errors.Is(err, unix.EAGAIN) || skip {
			return fd, err
		}
		if time.Since(start) > leaseRetryFor {
			f.mu.Lock()
			f.skipUntil = time.Now().Add(leaseBackoff)
			f.mu.Unlock()
			return -1, err
		}
	}
}

// descriptor returns the shared descriptor, held for the caller. It may wait for the disk.
func (f *File) descriptor(flags int) (*descriptor.FD, error) {
	writable := flags&unix.O_RDWR != 0
	if fd := f.shared(writable); fd != nil {
		return fd, nil
	}
	n, err := f.open(flags)
	if err != nil {
		return nil, err
	}
	fd := descriptor.New(n)
	f.mu.Lock()
	old := f.cell.Take()
	keepOld := old != nil && (f.writable || !writable)
	if keepOld {
		fd, old = old, fd
	} else {
		f.writable = writable
	}
	if !f.closed {
		f.cell.Set(fd)
	}
	f.mu.Unlock()
	if old != nil {
		old.Release()
	}
	return fd, nil
}

// shared returns the descriptor if it is open and will do, or nil.
func (f *File) shared(writable bool) *descriptor.FD {
	f.mu.Lock()
	defer f.mu.Unlock()
	if writable && !f.writable {
		return nil
	}
	return f.cell.Get()
}

// lease keeps other programs from changing the file until endLease. Its users share one lease.
func (f *File) lease(fd *descriptor.FD) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lessees > 0 && f.leased != fd {
		return unix.EAGAIN
	}
	kind := unix.F_RDLCK
	if f.writable { // The kernel would take our own descriptor for a writer that is in the way.
		kind = unix.F_WRLCK
	}
	// Each asks anew, so that a program that is waiting gets its turn.
	err := store.SetLease(fd.N, kind)
	if err == nil {
		f.leased = fd
		f.lessees++
	}
	return err
}

func (f *File) endLease() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lessees--
	if f.lessees == 0 {
		_ = store.SetLease(f.leased.N, unix.F_UNLCK)
	}
}

// observe returns the file's era, and whether a chunk is known to be good in it. A write moves the
// ctime before it changes any byte, so an unchanged era vouches for what has been read so far.
func (f *File) observe(fd int, chunk Chunk) (era uint32, good bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return 0, false, err
	}
	switch {
	case st.Nlink == 0:
		return 0, false, unix.ENOENT
	case chunk.Unsummed && !store.Untouched(&st, f.id, chunk.Vouched):
		return 0, false, ErrTouched
	case !f.guarded:
		f.checks.observe(&st, f.id)
	}
	return f.checks.era, chunk.Unsummed || f.checks.has(chunk.Number), nil
}

// known reports whether a chunk was good when the file was last observed.
func (f *File) known(chunk Chunk) (era uint32, good bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.checks.era, chunk.Unsummed || f.checks.has(chunk.Number)
}
