package load

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/base/await"
	"stagefs/test/node"
)

// KillWhole kills processes at once, and fails the test unless every thread of them ends. A thread that
// waits for a FUSE connection can be ended only by root, so that is then done to the one with that minor number.
func KillWhole(n *node.Node, victims map[int]string, connection uint32) {
	n.T().Helper()
	n.NeedRoot("fusectl")
	control, err := os.MkdirTemp(n.Root, "fusectl")
	n.Must(err)
	n.Must(unix.Mount("fusectl", control, "fusectl", 0, ""))
	// The open file stays with this connection, though another may get its number.
	abort, err := os.OpenFile(fmt.Sprintf("%s/%d/abort", control, connection), os.O_WRONLY, 0)
	n.Must(err)
	defer abort.Close()
	n.Must(unix.Unmount(control, unix.MNT_DETACH))

	n.KillAll(victims)
	var left []string
	await.Until(node.Patience, func() bool {
		left = liveThreads(victims)
		return len(left) == 0
	})
	if len(left) > 0 {
		_, err := abort.WriteString("1")
		n.T().Fatalf("these threads have outlived SIGKILL: %q; aborting their connection gave %v", left, err)
	}
}

// liveThreads describes the processes' threads that have not ended.
func liveThreads(processes map[int]string) (live []string) {
	for pid := range processes {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
		for _, thread := range threads {
			status, err := os.ReadFile(thread + "/status")
			if err == nil && !strings.Contains(string(status), "\nState:\tZ") {
				stack, _ := os.ReadFile(thread + "/stack")
				live = append(live, fmt.Sprintf("%s in %s", processes[pid], stack))
			}
		}
	}
	return live
}
