package writes

import (
	"os"
	"path/filepath"
	"testing"

	"stagefs/test/node"
)

func TestAFileIsCreatedWhereTheOriginsClientRemembersOneThatHasGone(t *testing.T) {
	t.Parallel()
	for _, ttl := range []string{"0s", "1h"} {
		t.Run(ttl, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				n.StartOrigin(node.Net{"attr_ms": 60_000})
				n.Mount("--ttl=" + ttl)
				for _, name := range []string{checkpoint, "train.log"} {
					n.Put(name, 10)
					_, err := os.Stat(filepath.Join(n.Origin, name))
					n.Must(err)
					n.Must(os.Remove(n.BackingPath(name)))

					n.Must(os.WriteFile(n.Path(name), []byte("new"), 0o644))
					n.CheckHolds(n.BackingPath(name), "new")
				}
			})
		})
	}
}
