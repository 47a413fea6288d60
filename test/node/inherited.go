package node

import (
	"os"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/mounts"
)

// HideMachinesNetworkMounts takes the machine's own network mounts out of the sandbox's private
// mount table. A test of anything that finds origins by itself calls it first, so that only the
// test's own are found. It needs root.
func (n *Node) HideMachinesNetworkMounts() {
	n.t.Helper()
	n.NeedRoot("hiding the machine's mounts")
	table, err := mounts.Read()
	n.Must(err)
	for _, m := range table.Network() {
		if !mounts.Within(m.Point, os.Getenv(rootVariable)) {
			_ = unix.Unmount(m.Point, unix.MNT_DETACH) // It may have gone with the one above it.
		}
	}
	table, err = mounts.Read()
	n.Must(err)
	for _, m := range table.Network() {
		if !mounts.Within(m.Point, os.Getenv(rootVariable)) {
			n.t.Fatalf("the machine's mount on %s cannot be hidden", m.Point)
		}
	}
}
