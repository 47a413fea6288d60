package copyfile

import (
	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

// Whole offers take a descriptor of its own, if the file has not changed since it was sound at that ctime.
func (f *File) Whole(soundAt int64, take func(fd int) bool) (taken bool, err error) {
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
		if err == nil && (!store.Untouched(&st, f.id, soundAt) || st.Size != f.version.Size) {
			return ErrUnchecked
		}
		return err
	}, closeOwn)
	if inTime {
		defer closeOwn()
	}
	return err == nil && take(own), err
}

// IsSound reports whether a chunk had been written or checked when the file was last observed.
func (f *File) IsSound(number int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.checks.isSound(number)
}

// SoundAt returns the file's ctime if every chunk has been written or checked since it last changed.
// Otherwise it gives ErrUnchecked. It does not wait for the disk.
func (f *File) SoundAt() (ctime int64, err error) {
	fd := f.shared(false)
	if fd == nil {
		return 0, ErrUnchecked
	}
	defer fd.Release()
	f.mu.Lock()
	defer f.mu.Unlock()
	st, err := f.statLocked(fd.N)
	if err != nil {
		return 0, err
	}
	for number := range f.version.Chunks() {
		if f.inWrite || !f.checks.isSound(number) {
			return 0, ErrUnchecked
		}
	}
	if !store.Stamped(&st, f.id) || st.Size != f.version.Size {
		return 0, ErrTouched
	}
	return st.Ctim.Nano(), nil
}
