package origin

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"

	"golang.org/x/sys/unix"
)

// buffers holds a pool for each power of two. Calls bring their own buffers, because an
// abandoned one may touch its buffer at any later time.
var buffers [32]sync.Pool

func borrow(size int) (buf []byte, giveBack func()) {
	class := bits.Len(uint(max(size, 4096) - 1))
	whole, ok := buffers[class].Get().(*[]byte)
	if !ok {
		whole = new(make([]byte, 1<<class))
	}
	return (*whole)[:size], func() { buffers[class].Put(whole) }
}

// Data is what a read gave. Free gives its memory back.
type Data struct {
	Bytes []byte
	After Attr // the file's attributes after the read, if they were asked for
	Free  func()
}

// Check says whether a read is followed by a look at the file's attributes.
type Check int

const (
	// Unchecked reads are an ordinary program's.
	Unchecked Check = iota
	// AsKnown takes the attributes that the origin's client has, which costs no round trip.
	AsKnown
	// AtServer has the client ask again.
	AtServer
)

// Read reads size bytes, or up to the end of the file.
func (f *File) Read(c Caller, off int64, size int, check Check) (Data, error) {
	return ask(f.origin, c, reads, Target{File: f}, func(fd int) (data Data, err error) {
		buf, free := borrow(size)
		got := 0
		if check != Unchecked {
			request(fd, off, int64(size))
		}
		for n := 1; n > 0 && got < size && err == nil; got += max(n, 0) {
			n, err = unix.Pread(fd, buf[got:], off+int64(got))
		}
		if err == nil && check != Unchecked {
			data.After, err = statx(fd, check == AtServer || got < size)
			if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // Before Linux 4.11, or under seccomp.
				data.After, err = fstat(fd)
			}
			// These bytes are about to be in the mount's pages too, and the job needs its memory.
			_ = unix.Fadvise(fd, off, int64(got), unix.FADV_DONTNEED)
		}
		if err != nil {
			free()
			return Data{}, err
		}
		data.Bytes, data.Free = buf[:got], free
		return data, nil
	})
}

// request has the origin's client fetch all of a range at once, and nothing beyond it: its own
// read-ahead would fetch again what a neighbouring chunk's read is fetching.
func request(fd int, off, size int64) {
	const step = 128 << 10 // One call is cut off at the client's read-ahead size, which is at least this.
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM)
	for at := int64(0); size > step && at < size; at += step {
		_ = unix.Fadvise(fd, off+at, size-at, unix.FADV_WILLNEED)
	}
}

// write runs put on a copy of data.
func (f *File) write(c Caller, data []byte, appending bool, put func(fd int, data []byte) (int, error)) (int, error) {
	own, free := data, func() {}
	if !f.origin.config.Local {
		own, free = borrow(len(data))
		copy(own, data)
	}
	n, err := call(f.origin, c, operation[int]{effect: changes, run: func(root int, _ bool) (n int, err error) {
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
	return f.settle(c, func(fd int) error {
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
		return f.settle(c, unix.Fdatasync)
	}
	return f.settle(c, unix.Fsync)
}

func (f *File) settle(c Caller, sync func(fd int) error) error {
	err := do(f.origin, c, syncs, func(root int, _ bool) error { return f.with(root, sync) })
	if err != nil && !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EINVAL) { // It has no fsync.
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	lost := f.lost
	if f.dirty, f.lost = false, false; lost {
		return fmt.Errorf("the origin was remounted before it had confirmed the writes: %w", unix.EIO)
	}
	return nil
}

// FindRegion finds the next data or hole. It moves the offset, so it is not for a file that is appended to.
func (f *File) FindRegion(c Caller, off int64, whence int) (int64, error) {
	return ask(f.origin, c, reads, Target{File: f}, func(fd int) (int64, error) { return unix.Seek(fd, off, whence) })
}

// Allocate is fallocate.
func (f *File) Allocate(c Caller, mode uint32, off, size int64) error {
	return do(f.origin, c, changes, func(root int, _ bool) error {
		return f.with(root, func(fd int) error { return unix.Fallocate(fd, mode, off, size) })
	})
}

// Resemble gives a new file the owner, group, mode and extended attributes of the old one.
// Only root can give a file away, so the owner and group are carried over where they can be.
func (f *File) Resemble(c Caller, old Opened) (Attr, error) {
	return call(f.origin, c, operation[Attr]{effect: changes, run: func(root int, _ bool) (attr Attr, err error) {
		err = f.with(root, func(fd int) error {
			if attr, err = fstat(fd); err != nil {
				return err
			}
			if (attr.UID != old.Attr.UID || attr.GID != old.Attr.GID) &&
				unix.Fchown(fd, int(old.Attr.UID), int(old.Attr.GID)) != nil {
				_ = unix.Fchown(fd, -1, int(old.Attr.GID))
			}
			_ = old.File.with(root, func(from int) error { copyXattrs(from, fd); return nil })
			if err := unix.Fchmod(fd, old.Attr.Mode&0o7777); unreachable(err) {
				return err
			}
			attr, err = fstat(fd)
			return err
		})
		return attr, err
	}})
}
