package faults

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/load"
	"stagefs/test/node"
)

// putArray makes a file that anyone may write, on an origin so slow that its dirty pages take a while to go.
func putArray(n *node.Node) {
	n.Put("array", node.MiB)
	n.Must(os.Chmod(n.BackingPath("array"), 0o666))
	n.Network(node.Net{"rtt_us": 5000})
}

func appendByte(n *node.Node, path string) {
	file := n.Open(path, os.O_WRONLY|os.O_APPEND)
	n.Write(file, "x")
	n.Must(file.Close())
}

// awaitWriteBack has a file changed, by change, until the origin gets the pages of its dirty mapping.
func awaitWriteBack(n *node.Node, change func()) {
	n.T().Helper()
	const enough = 64 * node.KiB
	before := n.Network(nil)["write_bytes"]
	n.Eventually("the mapping's pages are being written", func() bool {
		change()
		return n.Network(nil)["write_bytes"] > before+enough
	})
}

// The kernel writes dirty pages before it drops them, and a job's death must not leave it waiting for that.
// What asks for the drop is a lock, a larger size, a write, or the watch.
func TestAJobThatIsKilledWholeWhileItsDirtyPagesAreDroppedEnds(t *testing.T) {
	t.Parallel()
	for who, uid := range map[string]int{"root": 0, "a user": node.User} {
		for _, habit := range load.Habits {
			t.Run(who+" "+habit, func(t *testing.T) {
				node.Run(t, func(n *node.Node) {
					putArray(n)
					job := n.As(uid).Command("stagefs", "run", n.Origin, "--", "loadgen", "-dirty", habit, n.Origin+"/array")
					dirty := load.StartDirty(n, job)
					awaitWriteBack(n, func() { appendByte(n, n.BackingPath("array")) })
					dirty.KillWhole(node.Family(job.Process.Pid))
				})
			})
		}
	}
}

func TestAMountThatIsKilledWhileANeighboursWriteDropsItsDirtyPagesEnds(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		putArray(n)
		neighbour := n.At("neighbour").Mount("--ttl=1h")
		job := n.Command("stagefs", "run", n.Origin, "--ttl=1h", "--cache-dir="+n.Cache, "--", "loadgen", "-dirty", "idles", n.Origin+"/array")
		dirty := load.StartDirty(n, job)
		awaitWriteBack(n, func() { appendByte(n, neighbour.Path("array")) })
		dirty.KillWhole(node.Family(job.Process.Pid))
	})
}

// Writing a mapping's page must not wait for the drop of that very page.
func TestAMappingIsWrittenBackWhileAnotherProgramHasItsFileOpen(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		putArray(n)
		n.Mount().Open(n.Path("array"), os.O_RDONLY)
		dirty := load.StartDirty(n, n.Command("loadgen", "-dirty", "locks", n.Path("array")))
		n.Eventually("every page has been written", func() bool {
			appendByte(n, n.BackingPath("array"))
			return n.Network(nil)["write_bytes"] > 2*node.MiB
		})
		dirty.KillWhole(node.Processes())
	})
}

func TestDirtyPagesAreStillDroppedAfterATakeoverInTheMiddleOfThat(t *testing.T) {
	for _, habit := range []string{"locks", "closes"} {
		t.Run(habit, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				putArray(n)
				grow := func() { appendByte(n, n.BackingPath("array")) }
				dirty := load.StartDirty(n, n.Mount().Command("loadgen", "-dirty", habit, n.Path("array")))
				for range 3 {
					awaitWriteBack(n, grow)
					load.ReplaceServer(n, unix.SIGKILL)
				}
				awaitWriteBack(n, grow)
				dirty.KillWhole(node.Processes())
			})
		})
	}
}
