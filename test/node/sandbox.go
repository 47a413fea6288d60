package node

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	rootVariable = "NODE_ROOT"
	initName     = "node-init"
	childPrefix  = "node-child-"
	self         = "/proc/self/exe"
)

func inside() bool { return os.Getenv(rootVariable) != "" }

// RealRoot reports whether this is the machine's root, as opposed to a user namespace's.
func RealRoot() bool {
	mapping, _ := os.ReadFile("/proc/self/uid_map")
	return os.Geteuid() == 0 && slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"})
}

func namespaces() *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		Pdeathsig:  unix.SIGKILL,
		// The kernel may divide the cores among sessions. With one each, a busy test starves no other.
		Setsid: true,
	}
	if os.Geteuid() != 0 {
		attributes.Cloneflags |= unix.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return attributes
}

// usable says why this user cannot have a sandbox, if so.
var usable = sync.OnceValue(func() error {
	if err := unix.Access("/dev/fuse", unix.R_OK|unix.W_OK); err != nil {
		return fmt.Errorf("needs root, or a /dev/fuse that this user may open (Debian's fuse3 sets that up): %w", err)
	}
	probe := exec.Command("mount", "-t", "proc", "proc", "/proc")
	probe.SysProcAttr = namespaces()
	probe.SysProcAttr.Unshareflags = unix.CLONE_NEWNS // Also makes every mount private.
	if err := probe.Run(); err != nil {
		return fmt.Errorf("needs root, or user namespaces that may mount: %w", err)
	}
	return nil
})

// isolate runs this binary again under an init of its own, whose end takes every process and mount with it.
func isolate(args []string, stdout, stderr *os.File, limit time.Duration) error {
	bin, err := programs()
	if err != nil {
		return err
	}
	root, err := sharedDir("stagefs-node-")
	if err != nil {
		return err
	}
	defer removeTree(root) // Its mounts are in the other namespace only.
	env := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "STAGEFS_") || strings.HasPrefix(pair, "XDG_") || strings.HasPrefix(pair, "SLURM_")
	})
	command := &exec.Cmd{
		Path: self, Args: append([]string{initName}, args...),
		Stdout: stdout, Stderr: stderr, SysProcAttr: namespaces(),
		Env: append(env, rootVariable+"="+root, "NODE_BIN="+bin, "GORACE="+raceOptions,
			"PATH="+bin+":"+os.Getenv("PATH")+":/usr/sbin:/sbin"),
	}
	runtime.LockOSThread() // Pdeathsig follows the thread.
	defer runtime.UnlockOSThread()
	if err := command.Start(); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- command.Wait() }()
	select {
	case err := <-done:
		return err
	case <-time.After(limit):
	}
	_ = command.Process.Kill()
	select {
	case <-done:
		return fmt.Errorf("killed after %v", limit)
	case <-time.After(10 * time.Second):
		return fmt.Errorf("no end after %v, and SIGKILL does not end process %d", limit, command.Process.Pid)
	}
}

func removeTree(root string) {
	if os.RemoveAll(root) == nil {
		return
	}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	_ = os.RemoveAll(root)
}

// becomeInit never returns in a sandbox's first process, which reaps orphans and touches no mount.
func becomeInit() {
	if os.Args[0] != initName {
		return
	}
	if err := furnish(); err != nil {
		log.Fatalf("set up the sandbox: %v", err)
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGTERM, unix.SIGHUP)
	child, err := syscall.ForkExec(self, append([]string{"node"}, os.Args[1:]...),
		&syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	if err != nil {
		log.Fatal(err)
	}
	for {
		var status unix.WaitStatus
		if pid, _ := unix.Wait4(-1, &status, 0, nil); pid == child {
			os.Exit(status.ExitStatus())
		}
	}
}

func furnish() error {
	unix.Umask(0o022)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	err := errors.Join(
		unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""),
		unix.Mount("node", "/run", "tmpfs", 0, "mode=755"),
		raiseLoopback(),
	)
	if err != nil || !RealRoot() {
		return err
	}
	// Distributions ship /dev/fuse as 0666. This copy is seen in the sandbox only.
	return errors.Join(
		unix.Mknod("/run/fuse", unix.S_IFCHR, int(unix.Mkdev(10, 229))),
		unix.Chmod("/run/fuse", 0o666),
		unix.Mount("/run/fuse", "/dev/fuse", "", unix.MS_BIND, ""),
		hideUsersCaches(),
	)
}

// hideUsersCaches covers the machine's own caches, which a test that cleans as root would reach.
func hideUsersCaches() (err error) {
	paths, _ := filepath.Glob("/var/tmp/stagefs-*")
	for _, path := range paths {
		if _, notUID := strconv.Atoi(strings.TrimPrefix(path, "/var/tmp/stagefs-")); notUID == nil {
			err = errors.Join(err, unix.Mount("hidden", path, "tmpfs", 0, "mode=700"))
		}
	}
	return err
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}
