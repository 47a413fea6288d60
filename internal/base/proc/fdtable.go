package proc

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// KeepOnly gives the calling thread, which must be locked, a descriptor table of its own. That has
// one descriptor, and those that Go's scheduler uses from any thread. The others are closed in it,
// so call this before the process has opened anything on network storage.
func KeepOnly(keep int) error {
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
