package process

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/proc"
)

// The main thread stands for the process: /proc/self/fd shows its descriptors, and the process seems
// alive for as long as it does. So it must neither become a private thread nor get stuck on an origin.
func init() { runtime.LockOSThread() }

// newThread moves one descriptor into a new thread, under the same number. Where the kernel refuses,
// the thread shares the process's table.
func newThread(fd int) *proc.PrivateThread {
	thread, err := proc.NewPrivateThread(fd)
	if err == nil { // The thread has its own copy now.
		_ = unix.Close(fd)
	}
	return thread
}

// NewLifeline returns a pipe that reaches its end when this process dies, even if a thread of it
// is stuck, and the thread that holds the other end.
func NewLifeline() (*os.File, *proc.PrivateThread, error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, nil, fmt.Errorf("make a pipe: %w", err)
	}
	return os.NewFile(uintptr(pipe[0]), "lifeline"), newThread(pipe[1]), nil
}
