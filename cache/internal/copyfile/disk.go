package copyfile

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/descriptor"
)

const (
	// Limit is how long a call may wait for the disk. A busy disk answers well within it.
	Limit = 3 * time.Second
	// settleTime is longer than the tick of any file system's clock.
	settleTime = time.Second
)

var (
	// ErrUnavailable means that the file cannot be used just now. Nothing is known to be wrong with it.
	ErrUnavailable = errors.New("the cache file is out of reach")
	// ErrChecksum means that a chunk's bytes are not those that were stored.
	ErrChecksum = errors.New("a chunk does not match its checksum")
	// ErrTouched means that a file has lost the times or the size that stagefs gave it.
	ErrTouched = errors.New("it was changed by another program")
	// ErrUnchecked means that a copy may not be read unchecked until all its chunks have been checked.
	ErrUnchecked = errors.New("the cache file is not known to be sound")
)

// Disk is the cache directory as one client sees it.
type Disk struct {
	path          string
	dir           store.Dir
	reads, writes await.Gate
	sizeLimit     int64
	session       atomic.Uint32 // counts the calls of Expect

	mu       sync.Mutex
	expected store.Identity
	opened   store.Identity
	refused  bool // the path leads to another directory, or to another user's
}

// NewDisk opens nothing until the ledger has said which directory is its own.
func NewDisk(path string) *Disk { return &Disk{path: path, sizeLimit: descriptor.MaxFileSize()} }

// Expect begins a session with a ledger, and says which directory that has. One that merely has
// the same path is left alone, as when a job has a private /tmp.
func (d *Disk) Expect(identity store.Identity) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.session.Add(1)
	d.expected = identity
	d.opened = store.Identity{}
	d.refused = false
}

// Close lets go of the directory.
func (d *Disk) Close() {
	d.Expect(store.Identity{})
	d.dir.Close()
}

// MayWrite reports whether a file of that size is worth asking room for, by a caller that waits up to limit.
func (d *Disk) MayWrite(size int64, limit time.Duration) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.refused && size <= d.sizeLimit && d.writes.Remaining(limit) > 0
}

// isOpen reports whether the ledger's directory has been opened.
func (d *Disk) isOpen() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.opened == d.expected && d.opened != store.Identity{}
}

// openDir refuses another user's directory, whatever its mode allows.
func (d *Disk) openDir() error {
	d.mu.Lock()
	expected, opened := d.expected, d.opened
	d.mu.Unlock()
	if expected == (store.Identity{}) {
		return ErrUnavailable
	}
	if opened == expected {
		return nil
	}
	err := d.dir.Open(d.path, func(st *unix.Stat_t) error {
		if store.IdentityOf(st) != expected || int(st.Uid) != os.Geteuid() {
			return ErrUnavailable
		}
		return nil
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refused = err != nil && !store.Transient(err) && d.expected == expected // Until the next session.
	if err != nil {
		return ErrUnavailable
	}
	d.opened = expected
	return nil
}

// read runs work within the deadline for reads. cleanup is for when the caller has given up.
func (d *Disk) read(work func() error, cleanup func()) (inTime bool, err error) {
	result := new(error)
	if !d.reads.Do(Limit, func() { *result = work() }, cleanup) {
		return false, ErrUnavailable
	}
	if store.Transient(*result) {
		return true, ErrUnavailable
	}
	return true, *result
}
