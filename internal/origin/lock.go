package origin

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

// ForLocks opens the file again for one lock owner, since the origin's locks belong to an open
// file. It is opened for writing if it can be, which NFS demands for an exclusive lock. The
// result is never reopened: after a remount its locks are gone, and its calls give ErrChanged.
func (f *File) ForLocks(c Caller, tryWriting bool) (*File, error) {
	return call(f.origin, c, operation[*File]{discard: (*File).Close, run: func(root int, _ bool) (*File, error) {
		n := -1
		err := f.with(root, func(fd int) (err error) {
			if tryWriting {
				n, err = unix.Open(descriptor.Path(fd), unix.O_RDWR|unix.O_CLOEXEC, 0)
			}
			if n < 0 && !Unreachable(err) {
				n, err = unix.Open(descriptor.Path(fd), f.flags&unix.O_ACCMODE|unix.O_CLOEXEC, 0)
			}
			// A writer may have made its file read-only. No other handle shares its descriptor, so a
			// duplicate will do.
			if errors.Is(err, unix.EACCES) && f.writable() {
				n, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		return f.origin.AdoptLocks(n), nil
	}})
}

// NewStandIn makes an empty local file, on which this node's processes can take locks in place of
// this one. Like the result of ForLocks, it is lost with a remount.
func (f *File) NewStandIn() (*File, error) {
	n, err := unix.MemfdCreate("locks", unix.MFD_CLOEXEC)
	if errors.Is(err, unix.ENOSYS) { // Before Linux 3.17.
		n, err = unix.Open("/dev/shm", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0)
		_ = unix.Fchmod(n, 0o666) // It has no name, and root's server opens it again as the job's user.
	}
	if err != nil {
		return nil, fmt.Errorf("make a local file for locks: %w", err)
	}
	return f.origin.AdoptLocks(n), nil
}

// AdoptLocks takes over a descriptor that came from ForLocks.
func (o *Origin) AdoptLocks(n int) *File {
	f := o.Known(0, unix.O_RDWR, nowhere)
	f.Adopt(n)
	return f
}

// Flock tries LOCK_SH, LOCK_EX or LOCK_UN without waiting. A conflict is EAGAIN.
func (f *File) Flock(c Caller, how int) error {
	return do(f.origin, c, changes, func(root int, _ bool) error {
		return f.with(root, func(fd int) error { return unix.Flock(fd, how|unix.LOCK_NB) })
	})
}

// RangeLock is F_OFD_SETLK, where a conflict is EAGAIN, or F_OFD_GETLK.
func (f *File) RangeLock(c Caller, command int, lock unix.Flock_t) (unix.Flock_t, error) {
	return ask(f.origin, c, changes, Target{File: f}, func(fd int) (unix.Flock_t, error) {
		result := lock
		err := unix.FcntlFlock(uintptr(fd), command, &result)
		switch {
		case errors.Is(err, unix.EACCES):
			err = unix.EAGAIN
		case errors.Is(err, unix.EINVAL): // The range is the kernel's own, so it lacks OFD locks.
			err = unix.ENOLCK
		}
		return result, err
	})
}

// Lost reports whether the origin was remounted since the file was opened.
func (f *File) Lost() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.remount != f.origin.remount.Load()
}

// IsLocked reports whether anyone, on any node, is found to hold a lock on the file. The only test for a
// flock is to take one for an instant.
func (f *File) IsLocked(c Caller) bool {
	locked, _ := ask(f.origin, c, reads, Target{File: f}, func(fd int) (bool, error) {
		whole := unix.Flock_t{Type: unix.F_WRLCK}
		if unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &whole) == nil && whole.Type != unix.F_UNLCK {
			return true, nil
		}
		if f.origin.config.Type == unix.NFS_SUPER_MAGIC { // There a flock is a record lock.
			return false, nil
		}
		err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			_ = unix.Flock(fd, unix.LOCK_UN)
		}
		return errors.Is(err, unix.EWOULDBLOCK), nil
	})
	return locked
}
