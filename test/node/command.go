package node

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
)

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int // 128 + N after signal N
}

// Command prepares a command that runs as the node's user, in Root.
func (n *Node) Command(name string, args ...string) *exec.Cmd {
	command := exec.Command(name, args...)
	command.Dir = n.Root
	command.SysProcAttr = &syscall.SysProcAttr{}
	command.WaitDelay = 10 * time.Second
	if n.uid != 0 {
		command.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(n.uid), Gid: uint32(n.uid)}
	}
	return command
}

// Child prepares one of the programs that were given to Main.
func (n *Node) Child(name string, args ...string) *exec.Cmd {
	command := n.Command(self, args...)
	command.Args[0] = childPrefix + name
	return command
}

// Finish runs a prepared command to its end. Leaving a process that holds its output open ends the test.
func (n *Node) Finish(command *exec.Cmd) Result {
	n.t.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	var exit *exec.ExitError
	if err := command.Run(); err != nil && !errors.As(err, &exit) {
		n.t.Fatalf("%q: %v\n%s", command.Args, err, &stderr)
	}
	code := command.ProcessState.ExitCode()
	if status, ok := command.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		code = 128 + int(status.Signal())
	}
	return Result{stdout.String(), stderr.String(), code}
}

// Succeed is Finish for a command that must exit with 0.
func (n *Node) Succeed(command *exec.Cmd) Result {
	n.t.Helper()
	result := n.Finish(command)
	if result.Code != 0 {
		n.t.Fatalf("%q: exit %d\n%s%s", command.Args, result.Code, result.Stdout, result.Stderr)
	}
	return result
}

// Try runs a command that may fail.
func (n *Node) Try(name string, args ...string) Result {
	n.t.Helper()
	return n.Finish(n.Command(name, args...))
}

// Exec runs a command that must succeed.
func (n *Node) Exec(name string, args ...string) Result {
	n.t.Helper()
	return n.Succeed(n.Command(name, args...))
}

// Sh runs a script that must succeed with `sh -e` in dir, and returns its output. args are $1, $2...
func (n *Node) Sh(dir, script string, args ...string) string {
	n.t.Helper()
	// The shell changes directory itself: a Go child that waits on a mount before exec stalls its parent.
	return n.Exec("sh", append([]string{"-ec", `cd "$0"; ` + script, dir}, args...)...).Stdout
}

// Stagefs runs a stagefs command that must succeed.
func (n *Node) Stagefs(args ...string) Result {
	n.t.Helper()
	return n.Exec("stagefs", args...)
}

// Mount settles, then mounts Origin on Mnt with Cache. It returns the node, as in n.At("second").Mount().
func (n *Node) Mount(flags ...string) *Node {
	n.t.Helper()
	n.Settle()
	if bare() {
		n.Must(unix.Mount(n.Origin, n.Mnt, "", unix.MS_BIND, ""))
		return n
	}
	n.Stagefs(slices.Concat([]string{"mount", n.Origin, n.Mnt, "--cache-dir=" + n.Cache}, flags)...)
	return n
}

// Unmount unmounts Mnt.
func (n *Node) Unmount() {
	n.t.Helper()
	if bare() {
		n.Must(unix.Unmount(n.Mnt, 0))
		return
	}
	n.Stagefs("unmount", n.Mnt)
}

// Stop unmounts Mnt, and waits for its keeper, its server and the daemon to end.
func (n *Node) Stop() {
	n.t.Helper()
	n.Unmount()
	n.WaitForNoProcesses()
}

// Remount is Stop and then Mount, so that a new daemon starts on what the last one left.
func (n *Node) Remount(flags ...string) *Node {
	n.t.Helper()
	n.Stop()
	return n.Mount(flags...)
}

// Status is `stagefs status --json` for Mnt.
func (n *Node) Status() control.Status {
	n.t.Helper()
	return n.StatusOf(n.Mnt)
}

// StatusOf is `stagefs status --json` for a path.
func (n *Node) StatusOf(path string) (status control.Status) {
	n.t.Helper()
	command := n.Command("stagefs", "status", "--json", path)
	command.Env = slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "STAGEFS_CACHE_DIR=") // It has to find the cache by itself.
	})
	n.Must(json.Unmarshal([]byte(n.Succeed(command).Stdout), &status))
	return status
}

// MountStatus is the part of Status that is about Mnt.
func (n *Node) MountStatus() control.MountStatus {
	n.t.Helper()
	mounts := n.Status().Mounts
	at := slices.IndexFunc(mounts, func(m control.MountStatus) bool { return string(m.Point) == n.Mnt })
	if at < 0 {
		n.t.Fatalf("status does not list %s: %+v", n.Mnt, mounts)
	}
	return mounts[at]
}

// Mounted reports whether something is mounted on path, without touching it.
func Mounted(path string) bool {
	mounts, _ := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
	return len(mounts) > 0
}
