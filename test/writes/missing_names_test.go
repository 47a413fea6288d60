package writes

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestANameThatAListingLackedShowsOnceACallHasMetIt(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Must(os.Mkdir(n.BackingPath("out"), 0o755))
		n.Mount("--ttl=1h")
		for name, meet := range map[string]func(path string) error{
			"directory": func(path string) error { return os.Mkdir(path, 0o755) },
			"link":      func(path string) error { return os.Symlink("x", path) },
			"lock": func(path string) error {
				_, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
				return err
			},
		} {
			n.List(n.Path("out"))
			n.Must(os.Mkdir(n.BackingPath("out/"+name), 0o755))
			n.Fails("making "+name, meet(n.Path("out/"+name)), unix.EEXIST)
			n.Eventually(name+" is found", func() bool { return n.Exists(n.Path("out/" + name)) })
		}

		n.List(n.Path("out"))
		n.PutBytes("out/model.pt", []byte("old"))
		n.Must(os.WriteFile(n.Path("out/model.pt"), []byte("new"), 0o644))
		n.CheckHolds(n.BackingPath("out/model.pt"), "new")
	})
}
