package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/keeper"
)

const (
	termGrace = 2 * time.Second // from SIGTERM to SIGKILL
	killGrace = 8 * time.Second // from SIGKILL to giving up
)

// endProcesses signals the processes that find returns until there are none.
func endProcesses(find func() []int) error {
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
			tree := readProcessTree()
			return tree.withDescendants(tree[os.Getpid()])
		}
	}
}

// adoptedProcesses is allDescendants for run, which has children of its own: the witness,
// and perhaps a daemon that other jobs are using.
func adoptedProcesses() []int {
	tree := readProcessTree()
	adopted := slices.DeleteFunc(tree[os.Getpid()], isOurs)
	left := tree.withDescendants(adopted)
	for _, pid := range adopted {
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
	}
	return left
}

func isOurs(pid int) bool {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	args := strings.Split(string(line), "\x00")
	if len(args) < 2 || (args[1] != keeper.DaemonCommand && args[1] != WitnessName) {
		return false
	}
	theirs, theirErr := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	ours, ourErr := os.Stat(self)
	return theirErr == nil && ourErr == nil && (os.SameFile(theirs, ours) || strings.Contains(args[0], "stagefs"))
}

// processTree lists the children of each process.
type processTree map[int][]int

func readProcessTree() processTree {
	tree := processTree{}
	if me, _ := os.Readlink("/proc/self"); me != strconv.Itoa(os.Getpid()) {
		return tree // The /proc of another PID namespace, whose numbers mean other processes here.
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// "pid (name) state parent ...", where the name may hold anything.
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 {
			parent, _ := strconv.Atoi(string(fields[1]))
			tree[parent] = append(tree[parent], pid)
		}
	}
	return tree
}

func (t processTree) withDescendants(pids []int) []int {
	all := slices.Clone(pids)
	for i := 0; i < len(all); i++ {
		all = append(all, t[all[i]]...)
	}
	return all
}
