package keeper

import (
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/mounts"
)

const (
	ownBinary = "/proc/self/exe"
	// reportFD is the pipe on which a background process tells its parent how starting went.
	reportFD = 3
)

// background describes this program as a process that owes nothing to the job that starts
// it: its own session, no terminal, no working directory, and next to no environment.
func background(program string, arguments ...string) *exec.Cmd {
	environment := []string{}
	for _, name := range []string{"GORACE", "GOCOVERDIR", "GODEBUG", "STAGEFS_PROFILE"} {
		if value, ok := os.LookupEnv(name); ok {
			environment = append(environment, name+"="+value)
		}
	}
	return &exec.Cmd{
		Path: program, Args: append([]string{"stagefs"}, arguments...),
		Dir: "/", Env: environment, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
}

// startSelf starts the installed program, so that an upgrade takes effect. If that fails, or
// own is set, it starts the very file that is running.
func startSelf(own bool, describe func(program string) *exec.Cmd) (*exec.Cmd, error) {
	if path, err := os.Executable(); err == nil && !own && !onStagefs(path) {
		if command := describe(path); command.Start() == nil {
			return command, nil
		}
	}
	command := describe(ownBinary)
	return command, command.Start()
}

// onStagefs is true for a program that could only be read through a daemon.
func onStagefs(path string) bool {
	table, err := mounts.Read()
	return err == nil && table.Holder(path).IsStagefs()
}

// isDetachedKeeper tells a keeper that exits with its mount from a program with other work.
func isDetachedKeeper(pid int32) bool {
	line, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/cmdline"))
	return len(line) == 0 || strings.HasPrefix(string(line), "stagefs\x00"+Command+"\x00") // An exiting one has none.
}

// awaitExit gives a process that is not our child a second to end, all threads of it.
func awaitExit(pid int32) {
	for start := time.Now(); time.Since(start) < time.Second; time.Sleep(time.Millisecond) {
		if _, finished := isZombie(int(pid)); finished {
			return
		}
	}
}

// isZombie says whether a process's first thread has ended, and whether nothing of it runs.
func isZombie(pid int) (zombie, finished bool) {
	status, err := os.ReadFile(fmt.Sprint("/proc/", pid, "/status"))
	zombie = strings.Contains(string(status), "\nState:\tZ")
	return zombie, err != nil || zombie && strings.Contains(string(status), "\nThreads:\t1\n")
}

// enterBackground returns the report pipe, and closes what else was inherited: a pipe left
// open would keep a shell or slurmd waiting.
func enterBackground() *os.File {
	_ = os.WriteFile("/proc/self/comm", []byte("stagefs"), 0) // not "exe"
	unix.CloseOnExec(reportFD)
	entries, _ := os.ReadDir("/proc/self/fd")
	var inherited []int
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd > reportFD && isInherited(fd) {
			inherited = append(inherited, fd)
		}
	}
	discard(inherited)
	return os.NewFile(reportFD, "report pipe")
}

// discard returns once the descriptors have left the table. That is the first thing close
// does; the rest of it may wait for a hung origin, on a thread of its own.
func discard(fds []int) {
	const defaultThreads = 10_000
	debug.SetMaxThreads(defaultThreads + len(fds))
	for _, fd := range fds {
		go func() { _ = unix.Close(fd) }()
	}
	for _, fd := range fds {
		for isInherited(fd) {
			time.Sleep(50 * time.Microsecond)
		}
	}
}

// isInherited relies on all that Go opens being close-on-exec.
func isInherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}
