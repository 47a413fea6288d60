package copyfile

import (
	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

// Whole offers take a descriptor of its own, if the file has not changed since it had the vouched ctime.
func (f *File) Whole(vouched int64, take func(fd int) bool) (taken bool, err error) {
	own := -1
	closeOwn := func() {
		if own >= 0 {
			_ = unix.Close(own)
		}
	}
	inTime, err := f.disk.read(func() (err error) {
		own, err = f.open(unix.O_RDONLY)
		if err != nil {
			return err
		}
		var st unix.Stat_t
		err = unix.Fstat(own, &st)
		if err == nil && (!store.Untouched(&st, f.id, vouched) || st.Size != f.version.Size) {
			return ErrUnvouched
		}
		return err
	}, closeOwn)
	if inTime {
		defer closeOwn()
	}
	return err == nil && take(own), err
}

// Audit checks every chunk of a whole copy that is not checked yet, and returns a ctime at which
// all were good. next gives each chunk in turn, and false to stop.
func (f *File) Audit(next func(number int64) (Chunk, bool)) (vouched int64, err error) {
	for number := range f.version.Chunks() {
		chunk, more := next(number)
		if !more {
			return 0, ErrUnavailable
		}
		// Preparing the first chunk also opens the file, and finds out whether the other checks still hold.
		if _, good := f.known(chunk); good && number > 0 {
			continue
		}
		if err := f.prepare(chunk, number*store.ChunkSize, 0); err != nil {
			return 0, err
		}
	}
	fd := f.shared(false)
	if fd == nil {
		return 0, ErrUnavailable
	}
	defer fd.Release()
	f.mu.Lock()
	defer f.mu.Unlock()
	var st unix.Stat_t
	if err := unix.Fstat(fd.N, &st); err != nil {
		return 0, err
	}
	f.checks.observe(&st, f.id)
	for number := range f.version.Chunks() {
		if !f.checks.has(number) {
			return 0, ErrUnavailable
		}
	}
	if !store.Stamped(&st, f.id) || st.Size != f.version.Size {
		return 0, ErrTouched
	}
	return st.Ctim.Nano(), nil
}
