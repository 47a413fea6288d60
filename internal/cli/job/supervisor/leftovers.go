package supervisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/base/proc"
	"stagefs/internal/service/keeper"
)

const (
	termGrace = 2 * time.Second // from SIGTERM to SIGKILL
	killGrace = 8 * time.Second // from SIGKILL to giving up
)

// endProcesses signals the processes that find returns until there are none. The error is for
// the user, and also names those that were writing through a mount.
func endProcesses(find func() []int) error {
	return errors.Join(nameWriters(find()), signalUntilGone(find))
}

func nameWriters(pids []int) error {
	const named = 3
	var writers []string
	for _, pid := range pids {
		if writer, ok := proc.WriterOn(pid, "fuse.stagefs"); ok && len(writers) < named {
			writers = append(writers, fmt.Sprintf("%q with %q", writer.Name, writer.File))
		}
	}
	if len(writers) == 0 {
		return nil
	}
	return fmt.Errorf("processes that the command left behind were ended while they had files open for writing: %s. "+
		"Those files may be incomplete. End the script with `wait`", strings.Join(writers, ", "))
}

func signalUntilGone(find func() []int) error {
	began, asked := time.Now(), map[int]bool{}
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		left, waited := find(), time.Since(began)
		if len(left) == 0 {
			return nil
		}
		if waited > termGrace+killGrace {
			return fmt.Errorf("the job's processes %v did not end on SIGKILL: they are another user's, or stuck in the kernel", left)
		}
		for _, pid := range left {
			if waited > termGrace {
				_ = unix.Kill(pid, unix.SIGKILL)
			} else if !asked[pid] {
				asked[pid] = true
				_ = unix.Kill(pid, unix.SIGTERM)
				_ = unix.Kill(pid, unix.SIGCONT)
			}
		}
		time.Sleep(pause)
	}
}

// allDescendants reaps the children that have exited, and returns what is left below us.
func allDescendants() []int {
	for {
		pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil)
		if errors.Is(err, unix.ECHILD) {
			return nil // The usual end of a job, with no look at /proc.
		}
		if pid == 0 {
			tree := proc.ReadTree()
			return tree.WithDescendants(tree[os.Getpid()])
		}
	}
}

// adoptedProcesses is allDescendants for run, which has children of its own: the witness, the
// server, and perhaps a daemon that other jobs are using.
func adoptedProcesses() []int {
	tree := proc.ReadTree()
	adopted := slices.DeleteFunc(tree[os.Getpid()], func(pid int) bool { return keeper.Started(pid) || int64(pid) == witnessPID.Load() })
	left := tree.WithDescendants(adopted)
	for _, pid := range adopted {
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
	}
	return left
}
