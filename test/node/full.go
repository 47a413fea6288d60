package node

import (
	"os"
	"testing"
)

const minFreeVariable = "STAGEFS_MIN_FREE"

// LeaveNoRoom makes every cache that starts from now on a full one: it refuses each reservation,
// because all of the disk has to stay free. Unlike filling a cache, this takes no time.
func (n *Node) LeaveNoRoom() {
	n.t.Helper()
	n.Must(os.Setenv(minFreeVariable, "99.99%"))
}

// HasRoom is true until LeaveNoRoom is called.
func (*Node) HasRoom() bool { return os.Getenv(minFreeVariable) == "" }

// RunRoomyAndFull is Run twice, as subtests: with room in the cache, and after LeaveNoRoom.
func RunRoomyAndFull(t *testing.T, body func(t *testing.T, n *Node)) {
	t.Parallel()
	t.Run("roomy cache", func(t *testing.T) {
		Run(t, func(n *Node) { body(t, n) })
	})
	t.Run("full cache", func(t *testing.T) {
		Run(t, func(n *Node) {
			n.LeaveNoRoom()
			body(t, n)
		})
	})
}
