package load

import (
	"encoding/json"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

// On runs loadgen on a node's mount, as the node's user.
func On(n *node.Node, flags ...string) *Job {
	n.T().Helper()
	return Start(n.T(), n.Command("loadgen", append(flags, n.Mnt, n.Backing)...))
}

// ReplaceServer signals the server of a node's mount, and waits until another serves the mount.
func ReplaceServer(n *node.Node, signal unix.Signal) {
	n.T().Helper()
	replace(n, signal, n.ServerPID())
}

// ReplaceDaemon signals the daemon of a node's cache, and waits until another has the cache.
func ReplaceDaemon(n *node.Node, signal unix.Signal) {
	n.T().Helper()
	replace(n, signal, DaemonPID(n))
}

// ReplaceBoth signals the server and the daemon together, as a scheduler would.
func ReplaceBoth(n *node.Node, signal unix.Signal) {
	n.T().Helper()
	replace(n, signal, n.ServerPID(), DaemonPID(n))
}

// DaemonPID waits until the cache has a daemon. A signal to process 0 would go to the test itself.
func DaemonPID(n *node.Node) (pid int) {
	n.T().Helper()
	n.Eventually("the cache has a daemon", func() bool {
		pid = n.Status().Daemon.PID
		return pid != 0
	})
	return pid
}

func replace(n *node.Node, signal unix.Signal, old ...int) {
	n.T().Helper()
	for _, pid := range old {
		n.Must(unix.Kill(pid, signal))
	}
	isNew := func(pid int) bool { return pid != 0 && !slices.Contains(old, pid) }
	n.Eventually(fmt.Sprint("others take over from the processes ", old), func() bool {
		var status control.Status
		err := json.Unmarshal([]byte(n.Try("stagefs", "status", "--json", n.Mnt).Stdout), &status)
		served := slices.ContainsFunc(status.Mounts, func(m control.MountStatus) bool {
			return string(m.Point) == n.Mnt && isNew(m.ServerPID)
		})
		return err == nil && served && isNew(status.Daemon.PID)
	})
}
