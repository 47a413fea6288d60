package faults

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/test/load"
	"stagefs/test/node"
)

func TestARemountedOriginIsOpenedAgain(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("warm", 2*node.MiB)
		n.Put("cold", 2*node.MiB)
		begun := n.Put("begun", 32*node.MiB)
		n.Mount(shortTTL)
		n.Warm("warm")
		n.CheckLists(n.Mnt, "begun", "cold", "warm")
		reader := n.Open(n.Path("begun"), os.O_RDONLY)
		expectContent(n, reader, begun[:100])

		n.StopOrigin() // The path now leads to the empty directory beneath.
		n.Check("warm")
		cold := begin(n, func() error { return n.Verify("cold") })
		awaitOrigin(n, control.OriginDown)
		n.CheckLists(n.Mnt, "begun", "cold", "warm")

		n.StartOrigin(nil)
		n.Must(cold.wait())
		expectContent(n, reader, begun)
		n.CheckWarm("warm")

		// The keeper still has the dead origin's descriptor, and gives that to the next server.
		load.ReplaceServer(n, unix.SIGKILL)
		n.Put("new", 100)
		n.Check("new", "cold")
	})
}

// Locks go with the old mount, and so may writes that it had not confirmed, as NFS's dirty pages do.
func TestARemountFailsOnlyTheWritersThatLostSomething(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		old := n.Put("write.pt", 100)
		n.Mount()
		writers := map[string]func() string{}
		for name, step := range map[string]string{"write.pt": "write", "sync.pt": "sync", "sync.log": "sync", "lock.db": "lock"} {
			writers[name] = pauseWriter(n, name, step, "two")
		}
		n.StartOrigin(nil)
		for name, resume := range writers {
			if failure := resume(); strings.HasPrefix(name, "sync") {
				expect(n, failure == "", "%s: %s", name, failure)
				n.CheckHolds(n.BackingPath(name), "one two")
			} else if !strings.Contains(failure, unix.EIO.Error()) && !strings.Contains(failure, unix.ENOTCONN.Error()) {
				t.Errorf("the writer of %s got %q, want EIO or the dead mount's ENOTCONN", name, failure)
			}
		}
		n.CheckHolds(n.BackingPath("write.pt"), string(old))
	})
}
