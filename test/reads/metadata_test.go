package reads

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestAttributesAreTheOrigins(t *testing.T) {
	eachReadPath(t, func(t *testing.T, n *node.Node, flags ...string) {
		n.Put("d/file", 12345)
		n.Sh(n.Backing, `mkdir -m 1777 d/sticky; ln d/file hard; ln -s d/file soft; ln -s nowhere dangling; mkfifo fifo
			touch -d '1965-01-01 00:00:00.123456789' old; touch -d 2100-01-01 future; chmod 4751 old; chown 2:1 hard || true`)
		n.Touched()
		n.Mount(flags...)
		const describe = `find . -printf '%p %y %m %n %U %G %s %b %i %T@ %C@ %l\n' | sort; ls -a1i d | sort; cksum soft`
		for range 2 {
			if got, want := n.Sh(n.Mnt, describe), n.Sh(n.Origin, describe); got != want {
				t.Fatalf("the mount shows\n%sand the origin\n%s", got, want)
			}
		}
	})
}

func TestInodeNumbersOutliveChangesAndRemounts(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("d/a", 100)
		n.Put("d/b", 100)
		n.Mount()
		const numbers = "stat -c %i . d d/a d/b"
		want := n.Sh(n.Mnt, "cat d/* >/dev/null; "+numbers)
		n.Put("d/a", 200)
		n.Sh(n.Mnt, "echo >> d/b")
		if got := n.Sh(n.Mnt, numbers); got != want {
			t.Errorf("after changes in place:\n%swant\n%s", got, want)
		}
		n.Remount()
		if got := n.Sh(n.Mnt, numbers); got != want {
			t.Errorf("after a remount:\n%swant\n%s", got, want)
		}
	})
}

func TestExtendedAttributesAndFreeSpaceAreTheOrigins(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("getfattr")
		n.Put("d/file", 10)
		n.Must(unix.Setxattr(n.BackingPath("d/file"), "user.binary", node.Random(2000), 0))
		n.Must(unix.Setxattr(n.BackingPath("d/file"), "user.empty", nil, 0))
		n.Must(unix.Setxattr(n.BackingPath("d"), "user.directory", []byte("yes"), 0))
		n.Mount()
		const describe = "getfattr -Rd .; stat -fc '%b %S %c %l' . d/file"
		if got, want := n.Sh(n.Mnt, describe), n.Sh(n.Origin, describe); got != want || !strings.Contains(got, "user.empty") {
			t.Errorf("the mount shows\n%sand the origin\n%s", got, want)
		}
		_, err := unix.Getxattr(n.Path("d/file"), "user.binary", make([]byte, 10))
		n.Fails("a short buffer", err, unix.ERANGE)
		_, err = unix.Listxattr(n.Path("d/file"), make([]byte, 3))
		n.Fails("a short list", err, unix.ERANGE)
		_, err = unix.Getxattr(n.Path("d/file"), "user.missing", nil)
		n.Fails("a missing attribute", err, unix.ENODATA)
	})
}

func TestSymbolicLinksAreShownAsTheyAre(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("d/file", 100)
		n.Must(os.WriteFile(n.Root+"/outside", []byte("local"), 0o644))
		links := map[string]string{"near": "d/file", "out": "../outside", "loop": "loop", "long": strings.Repeat("x/", 2000)}
		for name, target := range links {
			n.Must(os.Symlink(target, n.BackingPath(name)))
		}
		n.Mount()
		for name, target := range links {
			if got, err := os.Readlink(n.Path(name)); got != target {
				t.Errorf("%s leads to %q, %v", name, got, err)
			}
		}
		if got := string(n.Read(n.Path("out"))); got != "local" {
			t.Errorf("a link out of the origin read %q", got)
		}
		_, err := os.Stat(n.Path("loop"))
		n.Fails("a loop", err, unix.ELOOP)
		n.Sh(n.Backing, "ln -sfn d near")
		if got, _ := os.Readlink(n.Path("near")); got != "d" {
			t.Errorf("a link that was changed elsewhere leads to %q", got)
		}
	})
}

func TestADirectoryThatBecomesALinkIsNotFollowedByTheServer(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Origin = n.Backing // The simulated origin's own server would follow the link.
		n.Put("d/file", 100)
		outside := n.UserDir("outside")
		n.Must(os.WriteFile(outside+"/secret", nil, 0o644))
		n.Mount()
		directory, err := os.OpenRoot(n.Path("d"))
		n.Must(err)
		n.Sh(n.Backing, `mv d moved; ln -s "$1" d`, outside)
		if _, err := directory.Stat("secret"); err == nil {
			t.Error("a name under the old directory was looked up through the link")
		}
		_ = directory.WriteFile("new", nil, 0o644)
		if n.Exists(outside + "/new") {
			t.Error("a file was made through the link")
		}
	})
}

func TestCachedBytesAreNotServedOnceTheOriginDeniesThem(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("secret", 100)
		n.Put("closed/file", 100)
		user := n.As(node.User).Mount()
		user.Sh(n.Mnt, "cat secret closed/file >/dev/null")
		n.Sh(n.Backing, "chmod 600 secret; chmod 700 closed")
		denied := func(when string) {
			for _, name := range []string{"secret", "closed/file"} {
				if result := user.Try("cat", n.Path(name)); !strings.Contains(result.Stderr, "Permission denied") {
					t.Errorf("%s, reading %s gave exit %d and %q", when, name, result.Code, result.Stderr)
				}
			}
			if user.Try("test", "-r", n.Path("secret")).Code == 0 {
				t.Errorf("%s, access(2) says that the file can be read", when)
			}
		}
		denied("at once")
		user.Remount("--read-only", "--ttl=forever")
		denied("in a new mount that asks only once")
	})
}

// Lustre projects, GPFS filesets and NFS exports can be mounted inside one origin.
func TestFilesOfDifferentFileSystemsInOneOriginStayApart(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Origin = n.Backing
		n.Sh(n.Backing, "for name in a b; do mkdir $name; mount -t tmpfs node $name; echo $name > $name/file; ln $name/file $name/twin; done")
		n.Touched()
		n.Mount("--ttl=1h")
		if got := n.Sh(n.Mnt, `cat a/file b/file; cp -a . "$1"; cd "$1"; cat a/twin b/twin`, n.Root+"/copy"); got != "a\nb\na\nb\n" {
			t.Errorf("the files and their copies hold %q", got)
		}
	})
}
