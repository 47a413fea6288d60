package supervisor

import (
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/proc"
)

// Descriptors are the numbers, above standard error, that our own caller left open for us:
// a shell's 3<file, or MPI's PMI_FD.
type Descriptors []int

// TakeDescriptors marks the inherited descriptors close-on-exec and returns them. A helper
// that got one could hold the caller's pipe open long after the job.
func TakeDescriptors() Descriptors {
	taken := proc.InheritedDescriptors(unix.Stderr + 1)
	for _, fd := range taken {
		unix.CloseOnExec(fd)
	}
	return taken
}

// lend lets the child that fork starts inherit the descriptors under their own numbers. Go's
// table of files would need free numbers above the highest, and the limit may leave none.
// No other process may be started meanwhile.
func (d Descriptors) lend(fork func()) {
	for _, fd := range d {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFD, 0)
		defer unix.CloseOnExec(fd)
	}
	fork()
}
