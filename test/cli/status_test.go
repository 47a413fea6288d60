package cli

import (
	"encoding/json"
	"testing"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

// stopDaemonOfAJob starts a `run` job, whose mount is in another namespace, and stops that daemon.
func stopDaemonOfAJob(n *node.Node) {
	var pid int
	n.Must(n.Command("stagefs", "run", n.Origin, "--", "sleep", "1000").Start())
	n.Eventually("status shows the job", func() bool {
		var status control.Status
		n.Must(json.Unmarshal([]byte(n.Stagefs("status", "--json").Stdout), &status))
		pid = status.Daemon.PID
		return len(status.Mounts) == 1
	})
	n.Suspend(pid)
}

func TestStatusShowsAJobWhoseDaemonIsStopped(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		stopDaemonOfAJob(n.As(node.User))
		expect(n.As(node.User), 0, args("status"), "Mount "+n.Origin)
	})
}

func TestStatusWarnsOfADaemonThatNeverAnswers(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		stopDaemonOfAJob(n.As(node.User))
		expect(n.As(node.User), 0, args("status"), "warning", n.Cache, "does not answer")
	})
}

func TestStatusShowsEveryDaemonWithTheConfiguredOneFirst(t *testing.T) {
	asRootAndAsUser(t, func(t *testing.T, n *node.Node) {
		expect(n, 0, args("status"), "Nothing is mounted")
		expect(n, 0, args("status", "--json"), `"daemon": null`, `"mounts": []`)
		other := n.At("other")
		other.Cache += "-other"
		other.Mount()
		n.Mount().At("second").Mount()

		var all struct {
			control.Status
			Others []control.Status `json:"others"`
		}
		n.Must(json.Unmarshal([]byte(n.Stagefs("status", "--json").Stdout), &all))
		if string(all.Cache.Dir) != n.Cache || len(all.Mounts) != 2 || len(all.Others) != 1 || len(all.Others[0].Mounts) != 1 {
			t.Errorf("got %+v", all)
		}
		expect(n, 0, args("status"), n.Mnt, other.Mnt, other.Cache)
		expect(n, 0, args("status", "--prometheus"), "# TYPE stagefs_", other.Cache)
	})
}
