package process

import (
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sigevent is the kernel's struct of that name. Its zero notify asks for a signal.
type sigevent struct {
	value          uintptr
	signal, notify int32
	_              [56]byte
}

// DieIfSuspended has the kernel kill this process once it has not run for that long. A timer is put off
// for as long as the process runs. Unlike a signal from another process, it works in any PID namespace.
func DieIfSuspended(limit time.Duration) error {
	event := sigevent{signal: int32(unix.SIGKILL)}
	var timer int32
	_, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer)))
	if errno != 0 {
		return fmt.Errorf("make a timer: %w", errno)
	}
	putOff := func() {
		when := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(limit))}
		_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(timer), 0, uintptr(unsafe.Pointer(&when)), 0, 0, 0)
	}
	putOff()
	go func() {
		for range time.Tick(limit / 10) {
			putOff()
		}
	}()
	return nil
}
