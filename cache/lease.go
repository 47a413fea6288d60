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

func endLease(fd int) { _ = setLease(fd, unix.F_UNLCK) }

// exclude keeps other programs out of an entry's file until endLease. A disk without leases is
// written all the same, and so is a file that we, or the daemon before us, may have open twice.
func (c *Cache) exclude(it *item, fd int) error {
	ours := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.syncing == it || c.fault != nil
	}
	before := ours()
	if errors.Is(setLease(fd, unix.F_WRLCK), unix.EAGAIN) && !before && !ours() {
		return errShared
	}
	return nil
}

// freeze keeps writers out of a complete file until thaw, and reports whether it could.
func (u *use) freeze(fd *descriptor.FD) bool {
	u.opening.Lock()
	defer u.opening.Unlock()
	// Each sender asks anew, so that a writer who is waiting gets its turn.
	if u.senders > 0 && u.leased != fd || setLease(fd.N, unix.F_RDLCK) != nil {
		return false
	}
	u.leased = fd
	u.senders++
	return true
}

func (u *use) thaw() {
	u.opening.Lock()
	defer u.opening.Unlock()
	if u.senders--; u.senders == 0 {
		endLease(u.leased.N)
	}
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
