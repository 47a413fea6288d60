package supervisor

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Descriptors are the numbers, above standard error, that our own caller left open for us:
// a shell's 3<file, or MPI's PMI_FD.
type Descriptors []int

// TakeDescriptors marks the inherited descriptors close-on-exec and returns them. A daemon
// that got one could hold the caller's pipe open long after the job.
func TakeDescriptors() Descriptors {
	var taken Descriptors
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, err := strconv.Atoi(entry.Name())
		if err != nil || fd <= unix.Stderr {
			continue
		}
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.CloseOnExec(fd)
			taken = append(taken, fd)
		}
	}
	return taken
}

// table lays out a child's descriptors: the inherited ones under their own numbers, and
// extra under the first number that is free, which it also returns.
func (d Descriptors) table(extra int) (table []uintptr, slot int) {
	const closed = ^uintptr(0)
	table = []uintptr{0, 1, 2}
	for _, fd := range d {
		for len(table) <= fd {
			table = append(table, closed)
		}
		table[fd] = uintptr(fd)
	}
	for slot, fd := range table {
		if fd == closed {
			table[slot] = uintptr(extra)
			return table, slot
		}
	}
	return append(table, uintptr(extra)), len(table)
}
