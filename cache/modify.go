package cache

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"stagefs/internal/descriptor"
)

// modify changes a held entry's file, making it if need be, and stamps it. done, if any, runs
// before anyone can look at the file again.
func (c *Cache) modify(it *item, change func(fd int) error, done func(fd int) error) error {
	e := &it.Value
	c.mu.Lock()
	u := e.use
	c.mu.Unlock()
	u.writing.Lock()
	defer u.writing.Unlock()
	open, made := c.create, !u.created
	if u.created {
		open = c.fileOf
	}
	fd, err := open(e, u)
	if err != nil {
		return err
	}
	defer fd.Release()
	if !made { // A new file has nothing to spoil.
		end, err := c.leaseToWrite(it, u, fd)
		if err != nil {
			return err
		}
		defer end()
		if err := c.check(fd.N, e); err != nil {
			return err
		}
	}
	if err = errors.Join(change(fd.N), restamp(fd.N, e.id)); err != nil || done == nil {
		return err
	}
	return done(fd.N)
}

func (c *Cache) create(e *entry, u *use) (*descriptor.FD, error) {
	n, err := c.openFile(e.id, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return nil, err
	}
	fd := descriptor.New(n)
	u.file.Set(fd)
	u.created = true
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ledger.add(e)
	return fd, nil
}

func (c *Cache) allocate(it *item, chunk int64) error {
	return c.modify(it, func(fd int) error {
		err := unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, chunk*ChunkSize, it.Value.chunkLength(chunk))
		if errors.Is(err, unix.EOPNOTSUPP) { // Then a full disk shows at the write, which is also no error.
			return nil
		}
		return err
	}, nil)
}

func (c *Cache) deallocate(it *item, chunk int64) {
	c.mu.Lock()
	onDisk := it.Value.onDisk
	c.mu.Unlock()
	if !onDisk {
		return
	}
	// The blocks must not outlast their charge.
	if err := c.modify(it, func(fd int) error { return punch(fd, &it.Value, chunk, chunk+1) }, nil); errors.Is(err, errShared) {
		c.condemn(it, err)
	}
}

// punch frees the chunks from first up to end. ext4 ignores a hole past the end of a file, so
// the file grows first.
func punch(fd int, e *entry, first, end int64) error {
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	if size := min(end*ChunkSize, e.version.Size); err == nil && st.Size < size {
		err = unix.Ftruncate(fd, size)
	}
	if err != nil {
		return err
	}
	return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, first*ChunkSize, (end-first)*ChunkSize)
}

func restamp(fd int, id uint64) error {
	times := [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, stamp(id)}
	// x/sys has no futimens, and its stand-ins take a detour through /proc.
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// store writes a chunk into its room.
func (r *reservation) store(data []byte) error {
	return r.cache.modify(r.item, func(fd int) error {
		n, err := unix.Pwrite(fd, data, r.chunk*ChunkSize)
		if err == nil && n < len(data) {
			return unix.ENOSPC
		}
		return err
	}, func(fd int) error {
		var st unix.Stat_t
		err := unix.Fstat(fd, &st)
		if err == nil {
			r.commit(st.Ctim.Nano())
		}
		return err
	})
}

// writeFailed decides whether an error is about one file, about room, or about the disk.
func (c *Cache) writeFailed(it *item, err error) {
	c.mu.Lock()
	onDisk := it.Value.onDisk
	c.mu.Unlock()
	switch {
	case passing(err) || errors.Is(err, unix.EFBIG):
	case errors.Is(err, errTampered) || onDisk && errors.Is(err, unix.ENOENT):
		c.condemn(it, err)
	default:
		c.setFault(err)
	}
}
