package cache

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"stagefs/internal/await"
)

const indexName = "index"

var (
	entriesBucket = []byte("entries")
	stateBucket   = []byte("state")
	// tidyKey is present while the index names every file and block in the directory.
	tidyKey = []byte("tidy")
)

// index is the durable list of entries.
type index struct {
	db    *bbolt.DB
	file  *os.File
	inode uint64
}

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

func openIndex(dir int) (*index, error) {
	x := &index{}
	err := guarded(func() (err error) {
		x.db, err = bbolt.Open(indexName, 0o600, &bbolt.Options{
			Timeout: time.Millisecond, FreelistType: bbolt.FreelistMapType, NoGrowSync: true, NoStatistics: true,
			OpenFile: func(name string, flags int, mode os.FileMode) (*os.File, error) {
				fd, err := unix.Openat(dir, name, flags|unix.O_CLOEXEC|unix.O_NOFOLLOW, uint32(mode))
				if err != nil {
					return nil, err
				}
				x.file = os.NewFile(uintptr(fd), name)
				var st unix.Stat_t
				err = unix.Fstat(fd, &st)
				x.inode = st.Ino
				return x.file, err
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

// read gives every record to found, oldest first, and reports whether the index was left tidy.
func (x *index) read(found func(id uint64, value []byte)) (tidy bool, err error) {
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
					return errBadRecord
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
func (x *index) advise(advice uintptr) error {
	return guarded(func() error {
		return x.db.View(func(tx *bbolt.Tx) error {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, x.db.Info().Data, uintptr(tx.Size()), advice)
			return nil
		})
	})
}

// releaseMemory unmaps the pages that were read, which the daemon does not need again.
func (x *index) releaseMemory() error {
	return errors.Join(x.advise(unix.MADV_DONTNEED), x.advise(unix.MADV_RANDOM))
}

// update is a record to store; without a value, one to delete.
type update struct {
	id    uint64
	value []byte
}

func (x *index) write(updates []update, tidy bool) error {
	err := guarded(func() error {
		return x.db.Update(func(tx *bbolt.Tx) error {
			entries, err := tx.CreateBucketIfNotExists(entriesBucket)
			state, stateErr := tx.CreateBucketIfNotExists(stateBucket)
			if err = errors.Join(err, stateErr); err != nil {
				return err
			}
			entries.FillPercent = 0.9 // New ids come last.
			for _, u := range updates {
				if key := binary.BigEndian.AppendUint64(nil, u.id); u.value == nil {
					err = entries.Delete(key)
				} else {
					err = entries.Put(key, u.value)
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

// close does not wait long, because a panic inside bbolt can leave its locks held.
func (x *index) close() {
	if !await.AtMost(100*time.Millisecond, func() { _ = guarded(x.db.Close) }) {
		_ = x.file.Close()
	}
}
