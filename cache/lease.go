package cache

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"stagefs/internal/descriptor"
)

// A stamp shows another program's write afterwards. Twice that is too late: while we write, since
// our own stamp would cover it up, and while the kernel takes the file's pages for a reply. A lease
// fills both gaps. It is refused while others have the file open, and makes their opens wait.

var errShared = fmt.Errorf("another program has it open: %w", unix.EAGAIN)

func setLease(fd, kind int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, kind)
	return err
}

// lease keeps other programs from changing an entry's file until endLease. Its users share one lease.
func (u *use) lease(fd *descriptor.FD, kind int) error {
	u.opening.Lock()
	defer u.opening.Unlock()
	if u.lessees > 0 && u.leased != fd {
		return unix.EAGAIN
	}
	// Each asks anew, so that a program that is waiting gets its turn.
	err := setLease(fd.N, kind)
	if kind == unix.F_RDLCK && errors.Is(err, unix.EAGAIN) { // Our own descriptor may be a writable one.
		err = setLease(fd.N, unix.F_WRLCK)
	}
	if err == nil {
		u.leased = fd
		u.lessees++
	}
	return err
}

func (u *use) endLease() {
	u.opening.Lock()
	defer u.opening.Unlock()
	if u.lessees--; u.lessees == 0 {
		_ = setLease(u.leased.N, unix.F_UNLCK)
	}
}

// leaseToWrite is lease for a writer, which goes without on a disk that has no leases, and if we or
// the daemon before us may have the file open twice.
func (c *Cache) leaseToWrite(it *item, u *use, fd *descriptor.FD) (end func(), err error) {
	ours := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.syncing == it || c.fault != nil
	}
	before := ours()
	switch err := u.lease(fd, unix.F_WRLCK); {
	case err == nil:
		return u.endLease, nil
	case errors.Is(err, unix.EAGAIN) && !before && !ours():
		return nil, errShared
	}
	return func() {}, nil
}

// isMapped reports whether an idle entry's file is still open in the kernel. A passthrough
// mapping outlives its handle and keeps its blocks. The caller holds mu.
func (c *Cache) isMapped(e *entry) bool {
	if e.version.Size < wholeSize || c.dir == nil || os.Geteuid() != 0 {
		return false
	}
	fd, err := unix.Openat(c.dir.N, fileName(e.id), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return errors.Is(setLease(fd, unix.F_WRLCK), unix.EAGAIN)
}
