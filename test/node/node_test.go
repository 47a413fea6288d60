package node_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestMain(m *testing.M) {
	node.Main(m, node.Child{Name: "killed", Main: func([]string) error { return unix.Kill(os.Getpid(), unix.SIGKILL) }})
}

func TestTheOriginCountsAndFailsOnDemand(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("shard", node.MiB)
		n.Mnt = n.Origin
		if fetched := n.Fetched(func() { n.Check("shard") }); fetched != node.MiB {
			t.Errorf("counted %d bytes of a 1 MiB file", fetched)
		}
		n.Network(node.Net{"errno": int(unix.ENOTCONN)})
		if err := n.Verify("shard"); !errors.Is(err, unix.ENOTCONN) {
			t.Errorf("a read in an outage gave %v", err)
		}
		n.StartOrigin(nil)
		n.Must(os.WriteFile(filepath.Join(n.Backing, "shard"), node.Random(node.MiB), 0o644))
		if n.Verify("shard") == nil {
			t.Error("wrong bytes went unnoticed")
		}
	})
}

func TestASandboxSeesItsOwnProcessesOnly(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		if code := n.Finish(n.Child("killed")).Code; code != 128+9 {
			t.Errorf("a killed child gave %d", code)
		}
		n.WaitForNoProcesses()
		n.Must(n.Command("sleep", "1000").Start())
		if live := node.Processes(); len(live) != 1 {
			t.Errorf("live processes: %v", live)
		}
	})
}

func TestAPowerCutLosesWhatWasNotSynced(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(32)
		n.As(node.User).Sh(n.Disk, "id -u > kept; sync kept .; echo > lost")
		n.CutDiskPower()
		n.RestoreDiskPower()
		if left := strings.Join(n.List(n.Disk), " "); left != "kept lost+found" {
			t.Errorf("the disk holds %s", left)
		}
		if uid := string(n.Read(filepath.Join(n.Disk, "kept"))); uid != "2\n" {
			t.Errorf("the command ran as %q", uid)
		}
	})
}
