package origin

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/buffers"
)

// write runs put on a copy of data, because an abandoned call may outlive the caller's buffer.
func (f *File) write(c Caller, data []byte, appending bool, put func(fd int, data []byte) (int, error)) (int, error) {
	own, free := data, func() {}
	if !f.origin.config.Local {
		own, free = buffers.Borrow(len(data))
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

// Flush reports the errors that close would, and leaves the file open. Any error is final.
func (f *File) Flush(c Caller) error {
	return f.confirm(c, false, func(fd int) error {
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return unix.Fsync(fd)
		}
		return unix.Close(duplicate)
	})
}

// SyncWrites is fsync, or fdatasync. Any error is final, since GlusterFS reports a lost write once,
// as ENOTCONN, and lets a second try succeed.
func (f *File) SyncWrites(c Caller, dataOnly bool) error {
	return f.confirm(c, false, syncCall(dataOnly))
}

// Sync is SyncWrites for a file that has not been written since its last sync. It waits out an outage.
func (f *File) Sync(c Caller, dataOnly bool) error { return f.confirm(c, true, syncCall(dataOnly)) }

func syncCall(dataOnly bool) func(fd int) error {
	if dataOnly {
		return unix.Fdatasync
	}
	return unix.Fsync
}

func (f *File) confirm(c Caller, clean bool, sync func(fd int) error) error {
	var reached atomic.Bool // A failure to open the file again says nothing about its writes.
	_, err := call(f.origin, c, operation[struct{}]{
		effect:      syncs,
		unconfirmed: func() bool { return !clean && reached.Load() },
		run: func(root int, _ bool) (struct{}, error) {
			return struct{}{}, f.with(root, func(fd int) error {
				reached.Store(true)
				return sync(fd)
			})
		},
	})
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

// CopyFrom writes that many of the source's first bytes to the same place in the file, or with a negative length all.
func (f *File) CopyFrom(c Caller, source *File, length int64) error {
	const atOnce = 1 << 20
	for off := int64(0); off != length; {
		from, size := off, int64(atOnce)
		if length > 0 {
			size = min(size, length-off)
		}
		data, err := ask(f.origin, c, reads, Target{File: source}, func(fd int) ([]byte, error) {
			data := make([]byte, size)
			n, err := unix.Pread(fd, data, from)
			return data[:max(n, 0)], err
		})
		if err != nil || len(data) == 0 {
			return err
		}
		n, err := f.Write(c, data, off)
		if err != nil {
			return err
		}
		if n == 0 {
			return fmt.Errorf("the origin took none of a write: %w", unix.EIO)
		}
		off += int64(n)
	}
	return nil
}

// Become makes the file share another's descriptor from now on. Nobody may be writing to it meanwhile.
func (f *File) Become(other *File) {
	fd := other.current()
	f.ino.Store(other.ino.Load())
	f.mu.Lock()
	f.dirty = false
	f.mu.Unlock()
	if fd == nil { // The origin has been remounted, so it is opened again by its name.
		f.Rest()
		return
	}
	letGo(f.keep(fd))
}
