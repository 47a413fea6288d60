// Package index is the durable list of cached copies, in a bbolt file that may be damaged.
package index

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/await"
)

// FileName is the index's name in the cache directory.
const FileName = "index"

var errOutOfOrder = errors.New("damaged index: its keys are out of order")

var (
	entriesBucket = []byte("entries")
	stateBucket   = []byte("state")
	// tidyKey is present while the index names every file and block in the directory.
	tidyKey = []byte("tidy")
)

// Index is the open file. It is not safe for concurrent use.
type Index struct {
	db     *bbolt.DB
	file   *os.File
	opened unix.Stat_t
}

// Inode tells the file from a later one with its name.
func (x *Index) Inode() uint64 { return x.opened.Ino }

// LastWritten is the mtime, in nanoseconds, that the file had when it was opened.
func (x *Index) LastWritten() int64 { return x.opened.Mtim.Nano() }

// guarded turns what a damaged or dead index does to bbolt, panics and faults, into an error.
func guarded(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("damaged index: %v", cause)
		}
	}()
	return f()
}

// Open opens the index in a cache directory, or makes an empty one.
func Open(dir int) (*Index, error) {
	x := &Index{}
	err := guarded(func() (err error) {
		x.db, err = bbolt.Open(FileName, 0o600, &bbolt.Options{
			Timeout: time.Millisecond, FreelistType: bbolt.FreelistMapType, NoGrowSync: true, NoStatistics: true,
			OpenFile: func(name string, flags int, mode os.FileMode) (*os.File, error) {
				fd, err := unix.Openat(dir, name, flags|unix.O_CLOEXEC|unix.O_NOFOLLOW, uint32(mode))
				if err != nil {
					return nil, err
				}
				x.file = os.NewFile(uintptr(fd), name)
				return x.file, unix.Fstat(fd, &x.opened)
			},
		})
		return err
	})
	if err != nil {
		_ = x.file.Close()
		return nil, err
	}
	// bbolt has locked the file. The directory's lock is the one that counts: this one would
	// outlive a killed daemon with a stuck thread.
	_ = unix.Flock(int(x.file.Fd()), unix.LOCK_UN)
	return x, nil
}

// Read gives every record to found, oldest first, and reports whether the index was left tidy.
func (x *Index) Read(found func(id uint64, value []byte)) (tidy bool, err error) {
	// Left to itself, bbolt has the disk read one page at a time.
	if err := x.advise(unix.MADV_NORMAL); err != nil {
		return false, err
	}
	err = guarded(func() error {
		return x.db.View(func(tx *bbolt.Tx) error {
			entries, state := tx.Bucket(entriesBucket), tx.Bucket(stateBucket)
			if entries == nil || state == nil {
				return nil
			}
			tidy = state.Get(tidyKey) != nil
			last := uint64(0)
			return entries.ForEach(func(key, value []byte) error {
				if len(key) != 8 || binary.BigEndian.Uint64(key) <= last { // Damaged pages can form a loop.
					return errOutOfOrder
				}
				last = binary.BigEndian.Uint64(key)
				found(last, value)
				return nil
			})
		})
	})
	if err == nil {
		err = x.releaseMemory()
	}
	return tidy && err == nil, err
}

// advise tells the kernel how bbolt's mapping of the file is about to be used.
func (x *Index) advise(advice uintptr) error {
	return guarded(func() error {
		return x.db.View(func(tx *bbolt.Tx) error {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, x.db.Info().Data, uintptr(tx.Size()), advice)
			return nil
		})
	})
}

// releaseMemory unmaps the pages that were read, which the daemon does not need again.
func (x *Index) releaseMemory() error {
	return errors.Join(x.advise(unix.MADV_DONTNEED), x.advise(unix.MADV_RANDOM))
}

// Update is a record to store; without a value, one to delete.
type Update struct {
	ID    uint64
	Value []byte
}

// Write applies updates in one transaction, and says whether the index then names every file and block.
func (x *Index) Write(updates []Update, tidy bool) error {
	err := guarded(func() error {
		return x.db.Update(func(tx *bbolt.Tx) error {
			entries, err := tx.CreateBucketIfNotExists(entriesBucket)
			state, stateErr := tx.CreateBucketIfNotExists(stateBucket)
			if err != nil || stateErr != nil {
				return errors.Join(err, stateErr)
			}
			entries.FillPercent = 0.9 // New ids come last.
			for _, u := range updates {
				key := binary.BigEndian.AppendUint64(nil, u.ID)
				if u.Value == nil {
					err = entries.Delete(key)
				} else {
					err = entries.Put(key, u.Value)
				}
				if err != nil {
					return err
				}
			}
			if tidy {
				return state.Put(tidyKey, []byte{1})
			}
			return state.Delete(tidyKey)
		})
	})
	if err != nil {
		return err
	}
	return x.releaseMemory()
}

// Close does not wait long, because a panic inside bbolt can leave its locks held.
func (x *Index) Close() {
	closed := await.AtMost(100*time.Millisecond, func() { _ = guarded(x.db.Close) })
	if !closed {
		_ = x.file.Close()
	}
}
