package supervisor

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/proc"
)

// Namespaces leads into those of another supervisor.
type Namespaces struct {
	User *os.File // nil if it has none of its own
	// Mount is nil to make a new mount namespace. Root is the root directory in it, which setns forgets.
	Mount, Root *os.File
}

// Files lists the descriptors for [NamespacesFrom].
func (n Namespaces) Files() []*os.File {
	return slices.DeleteFunc([]*os.File{n.Mount, n.Root, n.User}, func(file *os.File) bool { return file == nil })
}

// NamespacesFrom takes over the files of a supervisor with that isolation, which have come from another process.
func NamespacesFrom(isolation Isolation, files []*os.File) (n Namespaces, err error) {
	all := make([]*os.File, 3)
	copy(all, files)
	n = Namespaces{Mount: all[0], Root: all[1], User: all[2]}
	if isolation != Shared && n.Root == nil || isolation == UserNamespace && n.User == nil {
		return n, fmt.Errorf("receive the namespaces: %w", unix.EMFILE)
	}
	return n, nil
}

// Close closes the descriptors.
func (n Namespaces) Close() {
	for _, file := range []*os.File{n.User, n.Mount, n.Root} {
		_ = file.Close()
	}
}

// OpenNamespaces opens those that the supervisor was given.
func (s *Supervisor) OpenNamespaces(isolation Isolation) (n Namespaces, err error) {
	if isolation == Shared {
		return n, nil
	}
	dir := fmt.Sprint("/proc/", s.pid, "/")
	n.Mount, err = os.Open(dir + "ns/mnt")
	if err == nil {
		n.Root, err = os.OpenFile(dir+"root", unix.O_PATH, 0)
	}
	if err == nil && isolation == UserNamespace {
		n.User, err = s.OpenUserNamespace()
	}
	if err != nil {
		n.Close()
		return Namespaces{}, fmt.Errorf("open the supervisor's namespaces: %w", err)
	}
	return n, nil
}

// OpenUserNamespace opens the one that the supervisor is in.
func (s *Supervisor) OpenUserNamespace() (*os.File, error) {
	return os.Open(fmt.Sprint("/proc/", s.pid, "/ns/user"))
}

// prepareFork must come before descriptors are lent, because it starts a program itself.
func (n Namespaces) prepareFork() forker {
	fileLimit := callersFileLimit()
	return func(args, env []string) (int, error) { return n.forkExec(args, env, fileLimit) }
}

// forkExec is syscall.ForkExec of this program, in the namespaces. nsenter would not do: a node may
// lack it, and a plain user's capabilities end at its exec, though a new mount namespace needs them.
func (n Namespaces) forkExec(args, env []string, fileLimit *unix.Rlimit) (pid int, err error) {
	s := new(script)
	defer s.memory.Unpin()
	// The working directory need not have a path in there.
	workingDir, err := os.OpenFile("/proc/self/cwd", unix.O_PATH, 0)
	if err != nil {
		return 0, err
	}
	defer workingDir.Close()

	if n.User != nil {
		s.add("enter the user namespace", unix.SYS_SETNS, n.User.Fd(), unix.CLONE_NEWUSER)
	}
	if n.Mount == nil {
		s.add("make a mount namespace", unix.SYS_UNSHARE, unix.CLONE_NEWNS)
	} else {
		s.add("enter the mount namespace", unix.SYS_SETNS, n.Mount.Fd(), unix.CLONE_NEWNS)
		s.add("find the root directory", unix.SYS_FCHDIR, n.Root.Fd())
		s.add("change the root directory", unix.SYS_CHROOT, addressOf(s, &[]byte{'.', 0}[0]))
		s.add("", unix.SYS_FCHDIR, workingDir.Fd())
	}
	if n.User != nil && n.Mount == nil {
		s.keepMountCapabilities()
	}
	if fileLimit != nil {
		s.add("restore ulimit -n", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, addressOf(s, fileLimit))
	}
	return s.exec(proc.OwnProgram, args, env)
}

func (s *script) keepMountCapabilities() {
	var mask uint32
	for _, capability := range mountCapabilities {
		mask |= 1 << capability
	}
	header := addressOf(s, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3})
	sets := addressOf(s, &[2]unix.CapUserData{{Effective: mask, Permitted: mask, Inheritable: mask}})
	s.add("set the capabilities", unix.SYS_CAPSET, header, sets)
	for _, capability := range mountCapabilities {
		s.add("keep the right to mount", unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability)
	}
}

// callersFileLimit is the `ulimit -n` that Go raised as it started, or nil. Go tells the old value to
// nobody but the children that it starts itself, so one of those is asked.
func callersFileLimit() *unix.Rlimit {
	ask := exec.Command("/bin/sh", "-c", "ulimit -Sn")
	ask.Dir, ask.Env = "/", []string{}
	said, _ := ask.Output()
	soft, err := strconv.ParseUint(strings.TrimSpace(string(said)), 10, 64)
	limit := new(unix.Rlimit)
	if err != nil || unix.Getrlimit(unix.RLIMIT_NOFILE, limit) != nil {
		return nil
	}
	limit.Cur = soft
	return limit
}

// exec ends the script with the start of a program, and runs it.
func (s *script) exec(program string, args, env []string) (pid int, err error) {
	path, err := syscall.BytePtrFromString(program)
	if err != nil {
		return 0, err
	}
	argv, err := syscall.SlicePtrFromStrings(args)
	if err != nil {
		return 0, err
	}
	envv, err := syscall.SlicePtrFromStrings(env)
	if err != nil {
		return 0, err
	}
	report, childsEnd, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer report.Close()
	s.report = childsEnd.Fd()
	s.add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, addressOf(s, &s.usualMask), 0, sigsetSize)
	s.add("start the program", unix.SYS_EXECVE, addressOf(s, path), addressOf(s, &argv[0]), addressOf(s, &envv[0]))
	pid, err = s.fork()
	_ = childsEnd.Close()
	if err != nil {
		return 0, err
	}
	return pid, s.awaitExec(pid, report)
}

// awaitExec reads the report, which ends with nothing in it once the program has started.
func (s *script) awaitExec(child int, report *os.File) error {
	_ = report.SetReadDeadline(time.Now().Add(callLimit))
	said, err := io.ReadAll(report)
	if err == nil && len(said) == 0 {
		return nil
	}
	_ = unix.Kill(child, unix.SIGKILL)
	go reap(child) // It may be stuck on the working directory.
	if err != nil {
		return fmt.Errorf("wait for the supervisor to start: %w", err)
	}
	return fmt.Errorf("%s: %w", s.calls[said[0]].name, syscall.Errno(said[1]))
}
