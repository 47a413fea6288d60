package writes

import (
	"flag"
	"log"
	"os"
	"testing"

	"stagefs/test/node"
)

const (
	KiB = node.KiB
	MiB = node.MiB
)

func TestMain(m *testing.M) {
	// The command line overrides these: -rapid.seed=0 -rapid.checks=200 explores.
	for name, value := range map[string]string{"seed": "1", "checks": "6", "steps": "120", "nofailfile": "true"} {
		if err := flag.Set("rapid."+name, value); err != nil {
			log.Fatal(err)
		}
	}
	node.Main(m, node.Child{Name: "save", Main: saveAndEnd}, node.Child{Name: "lock", Main: lockAndHold})
}

func create(n *node.Node, name string) *os.File {
	n.T().Helper()
	return n.Open(n.Path(name), os.O_RDWR|os.O_CREATE|os.O_TRUNC)
}

func waitUntilHolds(n *node.Node, path, want string) {
	n.T().Helper()
	n.Eventually(path+" holds "+want, func() bool {
		got, err := os.ReadFile(path)
		return err == nil && string(got) == want
	})
}

// checkOnly unmounts, which finishes every save, and then wants just these names on the origin.
func checkOnly(n *node.Node, names ...string) {
	n.T().Helper()
	n.Unmount()
	n.CheckLists(n.Backing, names...)
}

// eachTTL runs a test with nothing trusted and with everything trusted.
func eachTTL(t *testing.T, body func(t *testing.T, n *node.Node, ttl string)) {
	t.Parallel()
	for _, ttl := range []string{"--ttl=0s", "--ttl=forever"} {
		t.Run(ttl, func(t *testing.T) {
			node.Run(t, func(n *node.Node) { body(t, n, ttl) })
		})
	}
}

// eachTTLAndFullCache is eachTTL with a third run, in which the cache has no room.
func eachTTLAndFullCache(t *testing.T, body func(t *testing.T, n *node.Node, ttl string)) {
	eachTTL(t, body)
	t.Run("full cache", func(t *testing.T) {
		node.Run(t, func(n *node.Node) {
			n.LeaveNoRoom()
			body(t, n, "--ttl=0s")
		})
	})
}
