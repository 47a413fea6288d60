package copyfile

import (
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
	"stagefs/internal/sys/descriptor"
)

// Chunk is what the ledger knows of a chunk that is present.
type Chunk struct {
	Number int64
	Sum    uint32
	// Unsummed is set for a copy from format 1, which is good for as long as it has the UnsummedCtime.
	Unsummed      bool
	UnsummedCtime int64
}

// maxChecksAtOnce exceeds any read-ahead.
const maxChecksAtOnce = 32

// File is one cache file while it is in use. It is safe for concurrent use.
type File struct {
	disk    *Disk
	id      uint64
	version store.Version

	writing sync.Mutex // one write at a time
	// checking is for one check of a chunk at a time, by its number modulo the length.
	checking []sync.Mutex

	mu       sync.Mutex // never held while waiting for the disk
	cell     descriptor.Cell
	writable bool // of the descriptor in cell
	closed   bool
	checks   *Checks
	inWrite  bool // our own write is in progress, so the ctime says nothing
}

// File opens nothing yet. checks is what [File.Checks] last returned for this copy, or nil.
func (d *Disk) File(id uint64, version store.Version, checks *Checks) *File {
	if checks == nil {
		checks = &Checks{}
	}
	return &File{disk: d, id: id, version: version, checks: checks, checking: make([]sync.Mutex, min(version.Chunks(), maxChecksAtOnce))}
}

// Checks returns what is worth remembering for the copy's next File, or nil.
func (f *File) Checks() *Checks {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.checks.checked.None() && f.checks.written.None() {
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
	if fd := f.cell.Take(); fd != nil {
		fd.Release()
	}
}

// open opens the file anew. It may wait for the disk.
func (f *File) open(flags int) (int, error) {
	if err := f.disk.openDir(); err != nil {
		return -1, err
	}
	return f.disk.dir.OpenFile(f.id, flags)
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

// observe returns the file's era, and whether a chunk is known to be good in it. A write moves the
// ctime before it changes any byte, so an unchanged era means that the bytes read so far are good.
func (f *File) observe(fd int, chunk Chunk) (era uint32, good bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	st, err := f.statLocked(fd)
	if err != nil {
		return 0, false, err
	}
	if chunk.Unsummed && !store.Untouched(&st, f.id, chunk.UnsummedCtime) {
		return 0, false, ErrTouched
	}
	return f.checks.era, chunk.Unsummed || f.checks.isChecked(chunk.Number), nil
}

// statLocked looks at the file, and forgets the checks if it has changed.
func (f *File) statLocked(fd int) (st unix.Stat_t, err error) {
	if err := unix.Fstat(fd, &st); err != nil {
		return st, err
	}
	if st.Nlink == 0 {
		return st, unix.ENOENT
	}
	if f.inWrite {
		f.checks.doubt()
	} else {
		f.checks.observe(&st, f.id, f.disk.session.Load())
	}
	return st, nil
}

// known reports whether a chunk was good when the file was last observed.
func (f *File) known(chunk Chunk) (era uint32, good bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.checks.era, chunk.Unsummed || f.checks.isChecked(chunk.Number)
}
