package proc

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// OwnProgram leads to the running program, even after an upgrade has replaced its file.
const OwnProgram = "/proc/self/exe"

// SetName sets the name that ps shows. A process started from OwnProgram would be called "exe".
func SetName(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) }

// OwnDescriptors lists the open descriptors of this process.
func OwnDescriptors() []int { return numbersIn("/proc/self/fd") }

// InheritedDescriptors lists those from first on that were left open for this process. It relies on all
// that Go opens being close-on-exec.
func InheritedDescriptors(first int) []int {
	return slices.DeleteFunc(OwnDescriptors(), func(fd int) bool {
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		return fd < first || err != nil || flags&unix.FD_CLOEXEC != 0
	})
}

// OwnThreads lists the ids of this process's threads.
func OwnThreads() []int { return numbersIn("/proc/self/task") }

// ThreadsOf lists the ids of a process's threads.
func ThreadsOf(pid int) []int { return numbersIn(Thread(pid).file("task")) }

// numbersIn lists the entries of a directory whose names are numbers.
func numbersIn(path string) (numbers []int) {
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// MapsOneUser reports whether this process is in a user namespace that has a single user.
func MapsOneUser() bool {
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	fields := strings.Fields(string(mapping))
	return len(fields) == 3 && fields[2] == "1"
}

// WatchMounts returns a function that waits for the next change to the mount table.
func WatchMounts() (wait func(), err error) {
	table, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return func() { _, _ = unix.Poll([]unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}}, -1) }, nil
}

// UnixSockets lists the names of the Unix sockets that start with prefix. An abstract name
// starts with "@".
func UnixSockets(prefix string) ([]string, error) {
	table, err := os.ReadFile("/proc/self/net/unix")
	if err != nil {
		return nil, err
	}
	var names []string
	for line := range strings.Lines(string(table)) {
		if at := strings.Index(line, " "+prefix); at >= 0 {
			names = append(names, strings.TrimSpace(line[at:]))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil // Accepted connections repeat their listener's name.
}

// KernelHoldsLock tells whether this kernel itself keeps a lock that we took through file. It keeps
// none for a FUSE file system that passes locks on to its server. Before Linux 4.1 it does not say.
func KernelHoldsLock(file *os.File) bool {
	info, _ := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", file.Fd()))
	return strings.Contains(string(info), "\nlock:")
}
