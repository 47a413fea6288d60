package node

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// OnThreadOfUser runs work on a thread whose effective user is [User], so the sockets that it makes are
// that user's. It skips the test without root.
func OnThreadOfUser(t *testing.T, work func()) {
	t.Helper()
	failed := make(chan unix.Errno)
	go func() {
		runtime.LockOSThread() // The thread ends with this goroutine.
		const unchanged = ^uintptr(0)
		_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, User, unchanged)
		if errno == 0 {
			work()
		}
		failed <- errno
	}()
	if errno := <-failed; errno != 0 {
		t.Skip("needs root for a second user: ", errno)
	}
}
