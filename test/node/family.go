package node

import (
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/proc"
)

// ServerPID is the process that answers the FUSE requests of Mnt.
func (n *Node) ServerPID() int {
	n.t.Helper()
	return n.MountStatus().ServerPID
}

// Running lists the live processes whose first argument is word, such as "server" or "daemon".
func Running(word string) []int {
	found := Processes()
	maps.DeleteFunc(found, func(_ int, line string) bool {
		words := strings.Fields(line)
		return len(words) < 2 || words[1] != word
	})
	return slices.Sorted(maps.Keys(found))
}

// Family is the part of Processes that a scheduler would take for one job: a process and its descendants.
func Family(pid int) map[int]string {
	members := proc.ReadTree().WithDescendants([]int{pid})
	found := Processes()
	maps.DeleteFunc(found, func(pid int, _ string) bool { return !slices.Contains(members, pid) })
	return found
}

// Suspend stops processes, as a scheduler suspends a job, until resume is called.
func (n *Node) Suspend(pids ...int) (resume func()) {
	n.t.Helper()
	for _, pid := range pids {
		_ = unix.Kill(pid, unix.SIGSTOP) // It may have ended by itself.
	}
	n.Eventually("the processes stop", func() bool {
		return !slices.ContainsFunc(pids, func(pid int) bool { return proc.StateOf(pid) == proc.Runnable })
	})
	return func() {
		for _, pid := range pids {
			_ = unix.Kill(pid, unix.SIGCONT)
		}
	}
}
