package faults

import (
	"os/exec"
	"testing"
	"time"

	"stagefs/internal/sys/await"
	"stagefs/test/node"
)

// headStart is time for a call that does not wait its turn to get ahead of one that is held.
const headStart = 500 * time.Millisecond

// holdTruncation mounts, and starts a program whose truncating open of "log" hangs on the origin, alone.
func holdTruncation(n *node.Node) (*exec.Cmd, *call) {
	n.Put("log", 100)
	n.StartOrigin(node.Net{"attr_ms": 60_000}) // So that the open is the next call.
	n.Mount().Sh(n.Mnt, "stat . log")
	before := n.Network(nil)
	n.Network(node.Net{"hold_call": int(before["calls"] + 1)})
	writer := n.Command("sh", "-ec", `echo first > "$0"`, n.Path("log"))
	writing := start(n, writer)
	n.Eventually("the open is held", func() bool { return n.Network(nil)["open"] > before["open"] })
	return writer, writing
}

// release lets the held truncation go on, after the writer has had its chance to overtake it.
func release(n *node.Node, writing *call, want string) {
	await.Until(headStart, writing.ended)
	written := n.Network(nil)["write"]
	n.Network(healthy)
	expect(n, written == 0, "a write overtook the truncation")
	n.Must(writing.wait())
	n.CheckHolds(n.BackingPath("log"), want)
}

func TestADeadServersLastChangeIsNotOvertaken(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		_, writing := holdTruncation(n)
		replace()
		release(n, writing, "first\n")
	})
}

func TestAKilledProgramsLastChangeIsNotOvertaken(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		writer, writing := holdTruncation(n)
		n.Must(writer.Process.Kill())
		n.Eventually("the writer dies", writing.ended)
		release(n, start(n, n.Command("sh", "-ec", `echo second > "$0"`, n.Path("log"))), "second\n")
	})
}

func TestAChangeThatHangsAloneHoldsUpNoOtherForGood(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		writer, writing := holdTruncation(n)
		n.Must(writer.Process.Kill())
		n.Eventually("the writer dies", writing.ended)
		n.Must(start(n, n.Command("mkdir", n.Path("other"))).wait())
		n.CheckLists(n.Backing, "log", "other")
		n.Network(healthy)
	})
}
