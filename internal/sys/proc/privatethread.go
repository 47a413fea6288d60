package proc

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// PrivateThread is an operating system thread with a descriptor table of its own. What it opens is
// closed as soon as it is killed, and while it is stuck it keeps none of the process's files open.
type PrivateThread struct {
	calls chan func()
}

// NewPrivateThread starts a thread whose table has a copy of one descriptor, under the same number.
// Call it before the process has any file of an origin; see keepOnly. If the kernel refuses, the
// error comes with a working thread that shares the process's table.
func NewPrivateThread(keep int) (*PrivateThread, error) {
	t := &PrivateThread{calls: make(chan func())}
	go func() {
		runtime.LockOSThread()
		for call := range t.calls {
			call()
		}
	}()
	return t, t.Do(func() error { return keepOnly(keep) })
}

// Do runs work on the thread. The work may use bare descriptors only, since Go closes and
// polls an os.File from any thread.
func (t *PrivateThread) Do(work func() error) error {
	done := make(chan error)
	t.calls <- func() { done <- work() }
	return <-done
}

// keepOnly gives the calling thread, which must be locked, a descriptor table of its own. That has
// one descriptor, and those that Go's scheduler uses from any thread. The others are closed in it,
// so call this before the process has opened anything on network storage.
func keepOnly(keep int) error {
	time.Sleep(time.Nanosecond) // The first timer makes the scheduler open its descriptors.
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	highest := 0
	scheduler := map[int]bool{}
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		target, _ := os.Readlink("/proc/self/fd/" + entry.Name())
		highest = max(highest, fd)
		scheduler[fd] = strings.HasPrefix(target, "anon_inode:")
	}
	if err := unix.Unshare(unix.CLONE_FILES); err != nil {
		return err
	}
	for fd := 3; fd <= highest+8; fd++ { // A few may have been opened since the listing.
		if fd != keep && !scheduler[fd] {
			_ = unix.Close(fd)
		}
	}
	return nil
}
