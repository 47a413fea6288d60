package store

import (
	"errors"
	"io"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// stamp is the mtime that a cache file gets after every write of ours. It lies in the past, so
// any other program's write moves it, however coarse the clock.
func stamp(id uint64) unix.Timespec { return unix.Timespec{Sec: int64(id/1e6) - 2} }

// Stamped reports whether a copy's file has its stamp.
func Stamped(st *unix.Stat_t, id uint64) bool { return st.Mtim == stamp(id) }

// Untouched reports whether a copy's file has not changed since it had that ctime.
func Untouched(st *unix.Stat_t, id uint64, ctime int64) bool {
	return Stamped(st, id) && st.Ctim.Nano() == ctime
}

// Restamp gives a copy's file its stamp again.
func Restamp(fd int, id uint64) error {
	times := [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, stamp(id)}
	// x/sys has no futimens, and its stand-ins take a detour through /proc.
	_, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// LeaseIfIdle gives EAGAIN while a file is open or mapped elsewhere. Otherwise it takes a write lease,
// which keeps others from opening the file until fd is closed.
func LeaseIfIdle(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK)
	return err
}

// ReadFull fills dest from a file.
func ReadFull(fd int, dest []byte, off int64) error {
	n, err := unix.Pread(fd, dest, off)
	if err == nil && n < len(dest) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Transient reports whether an error is the fault of neither the disk nor the file.
func Transient(err error) bool {
	return isOneOf(err, unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.EINTR, unix.EAGAIN)
}

// DiskFailed reports whether an error is about the whole disk, and not about one file.
func DiskFailed(err error) bool { return isOneOf(err, unix.EIO, unix.EROFS) }

func isOneOf(err error, errnos ...unix.Errno) bool {
	errno, ok := errors.AsType[unix.Errno](err)
	return ok && slices.Contains(errnos, errno)
}
