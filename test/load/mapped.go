package load

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/await"
	"stagefs/test/node"
)

// Habits are what `loadgen -dirty` may do beside writing to its mapping: it locks the file, asks
// for its size, writes to it, does nothing, or has closed it and has only the mapping.
var Habits = []string{"locks", "stats", "writes", "idles", "closes"}

// Dirty is a running `loadgen -dirty`.
type Dirty struct {
	n *node.Node
	// abort is its FUSE connection's file in fusectl. It stays with that connection, though another may get the number.
	abort *os.File
}

// StartDirty starts a command that is or leads to `loadgen -dirty`. If the test fails, the connection
// is aborted, since nothing else ends a thread that waits for it.
func StartDirty(n *node.Node, command *exec.Cmd) *Dirty {
	n.T().Helper()
	n.NeedRoot("fusectl")
	output, err := command.StdoutPipe()
	n.Must(err)
	command.Stderr = os.Stderr
	n.Must(command.Start())
	var connection int
	_, err = fmt.Fscanln(output, &connection)
	n.Must(err)
	go func() { _ = command.Wait() }()

	control, err := os.MkdirTemp(n.Root, "fusectl")
	n.Must(err)
	n.Must(unix.Mount("fusectl", control, "fusectl", 0, ""))
	abort, err := os.OpenFile(fmt.Sprintf("%s/%d/abort", control, connection), os.O_WRONLY, 0)
	n.Must(errors.Join(err, unix.Unmount(control, unix.MNT_DETACH)))
	n.T().Cleanup(func() { _, _ = abort.WriteString("1") })
	return &Dirty{n, abort}
}

// KillWhole kills those processes at once, and fails the test unless every thread of them ends.
func (d *Dirty) KillWhole(victims map[int]string) {
	d.n.T().Helper()
	d.n.KillAll(victims)
	var left []string
	await.Until(node.Patience, func() bool {
		left = liveThreads(victims)
		return len(left) == 0
	})
	if len(left) > 0 {
		d.n.T().Fatalf("these threads have outlived SIGKILL: %q", left)
	}
	d.n.Must(d.abort.Close())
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
