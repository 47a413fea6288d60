package origin

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// write runs put on a copy of data, because an abandoned call may outlive the caller's buffer.
func (f *File) write(c Caller, data []byte, appending bool, put func(fd int, data []byte) (int, error)) (int, error) {
	own, free := data, func() {}
	if !f.origin.config.Local {
		own, free = borrow(len(data))
		copy(own, data)
	}
	n, err := call(f.origin, c, operation[int]{effect: changes, unconfirmed: f.isDirty, run: func(root int, _ bool) (n int, err error) {
		err = f.with(root, func(fd int) error {
			if appending || f.flags&unix.O_APPEND != 0 {
				f.writing.Lock()
				defer f.writing.Unlock()
				// Programs can change the flag, and mapped pages are written where they belong.
				if err := setAppend(fd, appending); err != nil {
					return err
				}
				defer func() { _ = setAppend(fd, f.flags&unix.O_APPEND != 0) }()
			}
			n, err = put(fd, own)
			f.mu.Lock()
			defer f.mu.Unlock()
			f.dirty = f.dirty || n > 0
			return err
		})
		return n, err
	}})
	if err == nil { // Otherwise a try may still be running.
		free()
	}
	return n, err
}

func (f *File) isDirty() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.dirty
}

func setAppend(fd int, on bool) error {
	flags := 0
	if on {
		flags = unix.O_APPEND
	}
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags)
	return err
}

// Write writes at an offset. Like write(2), it may write a part and keep the error for next time.
func (f *File) Write(c Caller, data []byte, off int64) (int, error) {
	return f.write(c, data, false, func(fd int, data []byte) (int, error) { return unix.Pwrite(fd, data, off) })
}

// Flush reports the errors that close would, and leaves the file open.
func (f *File) Flush(c Caller) error {
	return f.confirm(c, func(fd int) error {
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return unix.Fsync(fd)
		}
		return unix.Close(duplicate)
	})
}

// Sync is fsync, or fdatasync.
func (f *File) Sync(c Caller, dataOnly bool) error {
	if dataOnly {
		return f.confirm(c, unix.Fdatasync)
	}
	return f.confirm(c, unix.Fsync)
}

func (f *File) confirm(c Caller, sync func(fd int) error) error {
	err := do(f.origin, c, syncs, func(root int, _ bool) error { return f.with(root, sync) })
	hasNoFsync := errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EINVAL)
	if err != nil && !hasNoFsync {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	lost := f.lost
	f.dirty = false
	f.lost = false
	if lost {
		return fmt.Errorf("the origin was remounted before it had confirmed the writes: %w", unix.EIO)
	}
	return nil
}

// Allocate is fallocate.
func (f *File) Allocate(c Caller, mode uint32, off, size int64) error {
	return do(f.origin, c, changes, func(root int, _ bool) error {
		return f.with(root, func(fd int) error { return unix.Fallocate(fd, mode, off, size) })
	})
}
