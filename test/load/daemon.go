package load

import (
	"encoding/json"
	"fmt"

	"golang.org/x/sys/unix"

	"stagefs/internal/control"
	"stagefs/test/node"
)

// On runs loadgen on a node's mount, as the node's user.
func On(n *node.Node, flags ...string) *Job {
	n.T().Helper()
	return Start(n.T(), n.Command("loadgen", append(flags, n.Mnt, n.Backing)...))
}

// ReplaceDaemon signals the daemon of a node's mount, and waits until another serves the mount.
func ReplaceDaemon(n *node.Node, signal unix.Signal) {
	n.T().Helper()
	old := n.Status().Daemon.PID
	n.Must(unix.Kill(old, signal))
	n.Eventually(fmt.Sprint("a daemon takes over from process ", old), func() bool {
		var status control.Status
		err := json.Unmarshal([]byte(n.Try("stagefs", "status", "--json", n.Mnt).Stdout), &status)
		return err == nil && status.Daemon.PID != old
	})
}
