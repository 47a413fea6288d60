package faults

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

// A removal is a call that takes the name "lock" away, and the way to make that name.
type removal struct {
	name   string
	create func(path string) error
	remove func(path string) error
}

func createFile(path string) error { return unix.Mknod(path, unix.S_IFREG|0o644, 0) }

var removals = []removal{
	{"unlink", createFile, unix.Unlink},
	{"rmdir", func(path string) error { return unix.Mkdir(path, 0o755) }, unix.Rmdir},
	{"rename", createFile, func(path string) error { return unix.Rename(path, path+".old") }},
}

// retake starts a removal, and makes the name again as soon as it has gone, as another node would.
// The backing file system may well give the new file the old one's inode number.
func (r removal) retake(n *node.Node, settings node.Net) *call {
	n.Must(r.create(n.BackingPath("lock")))
	n.Touched()
	n.Mount().Network(settings)
	removing := begin(n, func() error { return r.remove(n.Path("lock")) })
	n.Eventually("the removal takes effect", func() bool { return !n.Exists(n.BackingPath("lock")) })
	n.Must(r.create(n.BackingPath("lock")))
	return removing
}

func expectSpared(n *node.Node, removing *call) {
	n.Network(healthy)
	n.Must(removing.wait())
	expect(n, n.Exists(n.BackingPath("lock")), "one call took the name twice")
}

func TestARemovalThatANewServerRepeatsSparesAnotherNodesFile(t *testing.T) {
	for _, r := range removals {
		t.Run(r.name, func(t *testing.T) {
			acrossTakeovers(t, func(n *node.Node, replace func()) {
				removing := r.retake(n, node.Net{"hold_replies": 1})
				replace()
				expectSpared(n, removing)
			})
		})
	}
}

func TestARemovalWhoseReplyWasLostSparesAnotherNodesFile(t *testing.T) {
	for _, r := range removals {
		t.Run(r.name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				removing := r.retake(n, node.Net{"lose_reply": int(unix.ENOTCONN)})
				awaitOrigin(n, control.OriginDown)
				expectSpared(n, removing)
			})
		})
	}
}

func TestARepeatedRemovalThatHadFailedTakesEffect(t *testing.T) {
	acrossTakeovers(t, func(n *node.Node, replace func()) {
		n.Put("old", 1)
		n.Mount().Network(node.Net{"rename_errno": int(unix.ENOTCONN)})
		renaming := begin(n, func() error { return os.Rename(n.Path("old"), n.Path("new")) })
		n.Eventually("the rename has been tried", func() bool { return n.Network(nil)["rename"] > 0 })
		replace()
		n.Network(node.Net{"rename_errno": 0})
		n.Must(renaming.wait())
		n.CheckLists(n.Backing, "new")
	})
}
