package supervisor

import (
	"fmt"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Two things need a process with one thread, which a Go program is only between fork and exec: entering a
// user namespace, and being a witness that costs next to nothing. Package syscall runs no code of ours
// there, so this file forks by hand. The child has no runtime, and only makes the system calls of a script.

// systemCall is one step of a script.
type systemCall struct {
	name   string // for an error; empty if the call may fail
	number uintptr
	args   [4]uintptr
}

// script is all that a child does. It cannot allocate, so everything is made ready beforehand.
type script struct {
	// The child first overwrites its copy of this process's arguments with title, if it has one.
	arguments, title []byte

	calls []systemCall
	// loop is how many of the last calls are repeated for ever. With none, the last must be an exec.
	loop int
	// report is a descriptor that gets a [failure].
	report uintptr
	// parent, if set, is the process that must still be the child's parent when the loop begins.
	parent uintptr

	usualMask unix.Sigset_t // set by fork; the child starts with all signals blocked
	failure   failure
	memory    runtime.Pinner // what the calls point to
}

// failure is what a child writes before it gives up.
type failure struct{ call, errno uint8 }

// sigsetSize is the kernel's, in bytes.
const sigsetSize = 8

func (s *script) add(name string, number uintptr, args ...uintptr) {
	call := systemCall{name: name, number: number}
	copy(call.args[:], args)
	s.calls = append(s.calls, call)
}

// addressOf keeps a value in place until the script has forked.
func addressOf[T any](s *script, value *T) uintptr {
	s.memory.Pin(value)
	return uintptr(unsafe.Pointer(value))
}

// fork starts the child.
func (s *script) fork() (pid int, err error) {
	defer s.memory.Unpin()
	// None of Go's signal handlers may run in the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &s.usualMask)
	child, errno := s.forkAndRun()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &s.usualMask, nil)
	if errno != 0 {
		return 0, fmt.Errorf("fork: %w", errno)
	}
	return int(child), nil
}

// forkAndRun returns only in the parent. It must not grow its stack, or call the runtime in any other way.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *script) forkAndRun() (pid uintptr, errno syscall.Errno) {
	pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno != 0 || pid != 0 {
		return pid, errno
	}
	for i := 0; i < len(s.arguments) && i < len(s.title); i++ {
		s.arguments[i] = s.title[i]
	}
	loopStart := len(s.calls) - s.loop
	for i := 0; i >= 0 && i < len(s.calls); {
		if i == loopStart {
			if parent, _, _ := syscall.RawSyscall6(unix.SYS_GETPPID, 0, 0, 0, 0, 0, 0); parent != s.parent {
				break
			}
		}
		call := &s.calls[i]
		_, _, errno = syscall.RawSyscall6(call.number, call.args[0], call.args[1], call.args[2], call.args[3], 0, 0)
		if errno == unix.EINTR { // It has been stopped and continued.
			continue
		}
		if errno != 0 && call.name != "" {
			s.failure.call, s.failure.errno = uint8(i), uint8(errno)
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, s.report, uintptr(unsafe.Pointer(&s.failure)), unsafe.Sizeof(s.failure), 0, 0, 0)
			break
		}
		i++
		if i == len(s.calls) {
			i = loopStart
		}
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, statusCannotRun, 0, 0, 0, 0, 0)
	}
}
