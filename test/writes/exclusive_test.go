package writes

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// Programs use each of these calls as a lock, so a repeated call must not take a rival's name for its own.
func TestANameThatAnotherNodeMadeDuringAnOutageGivesEEXIST(t *testing.T) {
	exclusive := func(path, _ string) error {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if err != nil {
			return err
		}
		return file.Close()
	}
	t.Parallel()
	for name, take := range map[string]func(path, holder string) error{
		"O_EXCL":    exclusive,
		"O_EXCL.pt": exclusive,
		"mkdir":     func(path, _ string) error { return unix.Mkdir(path, 0o755) },
		"mknod":     func(path, _ string) error { return unix.Mkfifo(path, 0o644) },
		"symlink":   func(path, holder string) error { return unix.Symlink(holder, path) },
		"link":      func(path, holder string) error { return unix.Link(holder, path) },
	} {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				n.Sh(n.Backing, "touch mine theirs")
				n.Mount()
				n.Network(node.Net{"outage_at_create": int(unix.ENOTCONN)})
				result := make(chan error)
				go func() { result <- take(n.Path(name), n.Path("mine")) }()
				n.Eventually("the call meets the outage", func() bool { return n.MountStatus().OriginState == "down" })
				n.Must(take(n.BackingPath(name), n.BackingPath("theirs")))
				n.Network(node.Net{"errno": 0})
				n.Fails(name, <-result, unix.EEXIST)
			})
		})
	}
}
