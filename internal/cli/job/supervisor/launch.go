package supervisor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The statuses that shells give a command which does not start.
const (
	statusCannotRun = 126
	statusNotFound  = 127
)

// SignalStatus is the exit status that stands for death by a signal.
func SignalStatus(number syscall.Signal) int { return 128 + int(number) }

func exitStatus(status unix.WaitStatus) int {
	if status.Signaled() {
		return SignalStatus(status.Signal())
	}
	return status.ExitStatus()
}

// readyMounts comes once the mounts are served, and before any command starts. The host of a step may
// have made others.
func (s *server) readyMounts(others ...string) {
	s.anchors.watch()
	if s.Isolation != UserNamespace {
		return
	}
	// Until its first stat a mount's root is uid 0's, who is not mapped here, and the
	// kernel refuses to create anything in such a directory.
	for _, point := range slices.Concat(s.points, others) {
		_ = unix.Stat(point, new(unix.Stat_t))
	}
}

func (s *server) launch(command Command) (status int, err error) {
	s.launched = command
	s.readyMounts(command.Scratch)
	if command.Dir != "" {
		// Failing leaves us in the same directory of the origin, which costs speed only.
		_ = os.Chdir(command.Dir)
	}
	if s.Isolation == UserNamespace {
		if err := stopPassingCapabilities(); err != nil {
			return statusCannotRun, fmt.Errorf("drop the namespace's capabilities: %w", err)
		}
	}
	s.command, err = start(command)
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return statusNotFound, fmt.Errorf("cannot run %q: it is not on PATH", command.Args[0])
	case errors.Is(err, unix.ENOENT):
		return statusNotFound, fmt.Errorf("cannot run %q: %w", command.Args[0], err)
	case err != nil:
		return statusCannotRun, fmt.Errorf("cannot run %q: %w", command.Args[0], err)
	}
	_, _ = unix.Setsid() // Out of the job's process group, and out of reach of what is sent to it.
	return 0, nil
}

// start is execvp in a child. The inherited descriptors follow by not being close-on-exec,
// and Go puts back the RLIMIT_NOFILE that it raised for us.
func start(command Command) (pid int, err error) {
	path := command.Args[0]
	if !strings.Contains(path, "/") {
		search, set := command.Env.Lookup("PATH")
		if !set {
			search = "/bin:/usr/bin"
		}
		_ = os.Setenv("PATH", search)
		path, err = exec.LookPath(path)
		if err != nil && !errors.Is(err, exec.ErrDot) {
			return 0, err
		}
	}
	attributes := &syscall.ProcAttr{
		Env:   command.Env,
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL},
	}
	pid, err = syscall.ForkExec(path, command.Args, attributes)
	if errors.Is(err, unix.ENOEXEC) { // A script with no #! line.
		return syscall.ForkExec("/bin/sh", append([]string{"sh", "--", path}, command.Args[1:]...), attributes)
	}
	return pid, err
}

// stopPassingCapabilities empties this thread's inheritable set, and with it the ambient one.
// The thread keeps its own capabilities, to unmount with.
func stopPassingCapabilities() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return unix.Capset(&header, &sets[0])
}
