package cache

import (
	"golang.org/x/sys/unix"

	"stagefs/internal/descriptor"
)

// wholeSize is the least size of a copy that [Reader.Whole] gives out.
const wholeSize = 4 << 20

// Send offers the cache file to send, if it has the whole range, and reports whether send took it.
// No other program can change the file until send returns.
func (r *Reader) Send(off int64, size int, send func(fd int) bool) bool {
	return r.offer(off, int64(size), func(it *item, u *use, fd *descriptor.FD) bool {
		if u.lease(fd, unix.F_RDLCK) != nil {
			return false
		}
		defer u.endLease()
		return r.user.cache.intact(it, u, fd.N) && send(fd.N)
	})
}

// Whole offers a read-only descriptor of a complete copy of at least 4 MiB to take, and reports
// whether it was taken. The copy is not evicted while any duplicate or mapping lasts.
func (r *Reader) Whole(take func(fd int) bool) bool {
	return r.version.Size >= wholeSize && r.Complete() && r.offer(0, r.version.Size, func(it *item, u *use, fd *descriptor.FD) bool {
		// A descriptor of its own shares no lease with ours.
		own, err := unix.Open(descriptor.Path(fd.N), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return false
		}
		defer unix.Close(own)
		return r.user.cache.intact(it, u, own) && take(own)
	})
}

// offer gives the file to take if it has a range, which counts as read if it is taken.
func (r *Reader) offer(off, size int64, take func(*item, *use, *descriptor.FD) bool) bool {
	c := r.user.cache
	it, u := r.enter()
	present := it != nil && it.Value.hasRange(off, size)
	if present {
		r.readAhead(off, size)
	}
	c.mu.Unlock()
	if it == nil {
		return false
	}
	defer c.release(it)
	if !present {
		return false
	}
	fd := c.readable(it, u)
	if fd == nil {
		return false
	}
	defer fd.Release()
	if !take(it, u, fd) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	r.count(size)
	return true
}
