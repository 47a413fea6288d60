package process

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"stagefs/internal/base/proc"
)

// The main thread stands for the process: /proc/self/fd shows its descriptors, and the process seems
// alive for as long as it does. So it must neither become a Thread nor get stuck on an origin.
func init() { runtime.LockOSThread() }

// Thread is an operating system thread with a descriptor table of its own. What it opens is
// closed as soon as the process is killed, and it holds no file of an origin.
type Thread struct {
	calls chan func()
}

// NewThread moves one descriptor into a new thread, under the same number. Call it before the
// process has any file of an origin. Where the kernel refuses, the thread shares the process's table.
func NewThread(fd int) *Thread {
	t := &Thread{calls: make(chan func())}
	go func() {
		runtime.LockOSThread()
		for call := range t.calls {
			call()
		}
	}()
	err := t.Do(func() error { return proc.KeepOnly(fd) })
	if err == nil { // The thread has its own copy now.
		_ = unix.Close(fd)
	}
	return t
}

// Do runs work on the thread. The work may use bare descriptors only, since Go closes and
// polls an os.File from any thread.
func (t *Thread) Do(work func() error) error {
	done := make(chan error)
	t.calls <- func() { done <- work() }
	return <-done
}

// NewLifeline returns a pipe that reaches its end when this process dies, even if a thread of it
// is stuck, and the Thread that holds the other end.
func NewLifeline() (*os.File, *Thread, error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, nil, fmt.Errorf("make a pipe: %w", err)
	}
	return os.NewFile(uintptr(pipe[0]), "lifeline"), NewThread(pipe[1]), nil
}
