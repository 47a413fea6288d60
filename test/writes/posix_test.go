package writes

import (
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// excluded are the tests of go-fuse's suite that do not apply, with the reasons.
var excluded = map[string]string{
	"FcntlFlockLocksFile": "it wants a process's record locks to conflict with each other, which POSIX forbids and ext4 fails too",
}

func TestGoFusesPosixSuitePasses(t *testing.T) {
	eachTTL(t, func(t *testing.T, n *node.Node, ttl string) {
		n.Origin = "/run/origin" // A tmpfs, because ext4 takes no large extended attributes.
		n.Must(os.Mkdir(n.Origin, 0o755))
		hasXattrs := unix.Setxattr(n.Origin, "user.probe", nil, 0) == nil // Since Linux 6.6.
		n.Mount(ttl)
		for _, name := range slices.Sorted(maps.Keys(posixtest.All)) {
			if excluded[name] != "" || strings.HasPrefix(name, "XAttr") && !hasXattrs {
				continue
			}
			t.Run(name, func(t *testing.T) {
				t.Cleanup(func() {
					if t.Skipped() {
						t.Error("it skipped itself, and is not among the exclusions")
					}
				})
				n.With(t).Must(os.Mkdir(n.Path(name), 0o755))
				posixtest.All[name](t, n.Path(name))
			})
		}
	})
}

func TestShellScriptsBehaveAsInAPlainDirectory(t *testing.T) {
	scripts := map[string]string{
		"links": `mkdir d; echo one > d/a; ln d/a d/b; ln -s a d/s; echo two >> d/b; chmod 640 d/a; mv d e
			touch -d 2020-01-01 e/a; stat -c '%n %a %h %s %Y' e/a e/b; cat e/s; rm e/a; stat -c %h e/b`,
		"unlinked": `echo one > a; exec 3< a 4>> a; rm a; echo two >&4; cat <&3; stat -Lc '%h %s' /dev/fd/3; ls -A`,
		"replaced": `echo one > a; exec 3< a; echo two > b; mv b a; cat - a <&3`,
		"umask":    `for mask in 000 027 077; do umask $mask; echo > f$mask; echo > m$mask.pt; mkdir d$mask; mkfifo p$mask; done`,
		"fifo":     `mkfifo p; echo through > p & cat p; wait`,
		"sizes":    `truncate -s 5M a; echo end >> a; truncate -s 100 a; fallocate -l 64K b; yes | head -c 64K > c; fallocate -p -o 4096 -l 8192 c`,
		"xattrs":   `echo > a; setfattr -n user.k -v one a; setfattr -n user.j -v two a; getfattr -d a; setfattr -x user.k a; getfattr -d a`,
		"acls": `mkdir d; setfacl -d -m o::rwx d; umask 077; echo > d/a; echo > d/m.pt; mkdir d/e; echo > b; setfacl -m u:0:rw,g::r b
			stat -c %a b; chmod 600 b; getfacl -n b d/a d/m.pt d/e`,
		"times": `echo > a; touch -m -d @1000.123456789 a; touch -a -d @2000.5 a; stat -c '%.9X %.9Y' a; ln -s a s; touch -h -d @5 s; stat -c %Y s`,
		"mtime": `mkdir d; for change in 'echo > d/a' 'mv d/a d/b' 'ln d/b d/c' 'rm d/c' 'mkdir d/e' 'rmdir d/e' 'echo x > d/m.pt'; do
			touch -d @1 d; ls d >/dev/null; eval "$change"; test $(stat -c %Y d) != 1; stat -c %h d; done
			touch -d @1 d/b; echo >> d/b; test $(stat -c %Y d/b) != 1; touch -d @1 d/b; : > d/b; test $(stat -c %Y d/b) != 1`,
		"cwd":      `mkdir -p d/e; cd d/e; mv ../../d ../../f; echo here > a; cat ../../f/e/a; rm a; rmdir ../e; ls; ! touch b 2>&1`,
		"preserve": `echo data > a; chmod 400 a; touch -d @1000 a; cp -p a b; cp -p a m.pt; install -m 500 a n.pt; stat -c '%a %Y' b m.pt`,
		"programs": `cp /bin/echo run; ./run one; cp /bin/true run; ./run two`,
		"errors":   `mkdir -p d/e; echo > f; for bad in 'rmdir d' 'mkdir f' 'unlink d' 'ln d g' 'cat f/x' 'mv -T f d' 'mv d d/e/x'; do ! $bad 2>&1; done`,
	}
	const tree = `find . ! -type d -printf '%p %y %m %n %s %l\n' -o -printf '%p %m\n' | sort; find . -type f -exec cksum {} + | sort`
	eachTTL(t, func(t *testing.T, n *node.Node, ttl string) {
		n.Need("setfattr", "setfacl")
		n.Origin = n.Backing
		n.Mount(ttl)
		plain := n.UserDir("plain")
		for name, script := range scripts {
			t.Run(name, func(t *testing.T) {
				n := n.With(t)
				if name == "acls" {
					n.NeedRoot("ACLs, which the kernel refuses on a user namespace's mount")
				}
				script = `mkdir $1; cd $1; (` + script + `); ` + tree
				if got, want := n.Sh(n.Mnt, script, name), n.Sh(plain, script, name); got != want {
					t.Errorf("on the mount:\n%sin a plain directory:\n%s", got, want)
				}
			})
		}
		n.Unmount()
		if got, want := n.Sh(n.Backing, tree), n.Sh(plain, tree); got != want {
			t.Errorf("the origin holds\n%sand the plain directory\n%s", got, want)
		}
	})
}

func TestACLsCannotBeSetInRunsUserNamespace(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("setfacl", "getfacl")
		n.Sh(n.Backing, "setfacl -d -m u:4242:rwx .")
		before := n.Sh(n.Backing, "getfacl .")
		result := n.As(node.User).Try("stagefs", "run", n.Origin, "--", "setfacl", "-d", "-m", "o::r", n.Origin)
		if !strings.Contains(result.Stderr, "Operation not supported") {
			t.Errorf("setfacl ended with %+v", result)
		}
		if after := n.Sh(n.Backing, "getfacl ."); after != before {
			t.Errorf("the hidden ACL was\n%sand is now\n%s", before, after)
		}
	})
}

func TestASocketInTheMountConnects(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		listener, err := net.Listen("unix", n.Mount().Path("s"))
		n.Must(err)
		client, err := net.Dial("unix", n.Path("s"))
		n.Must(err)
		server, err := listener.Accept()
		n.Must(err)
		_, err = server.Write([]byte("hello"))
		n.Must(err)
		n.Must(server.Close())
		if got, err := io.ReadAll(client); string(got) != "hello" {
			t.Errorf("received %q, %v", got, err)
		}
	})
}

func TestRenameFlagsAreTheOrigins(t *testing.T) {
	eachTTL(t, func(_ *testing.T, n *node.Node, ttl string) {
		n.Origin = n.Backing
		n.Mount(ttl).Sh(n.Mnt, "mkdir d; printf one > d/a; printf two > b")
		rename := func(flags uint) error {
			return unix.Renameat2(unix.AT_FDCWD, n.Path("d"), unix.AT_FDCWD, n.Path("b"), flags)
		}
		n.Fails("RENAME_NOREPLACE", rename(unix.RENAME_NOREPLACE), unix.EEXIST)
		n.Must(rename(unix.RENAME_EXCHANGE))
		n.CheckHolds(n.Path("b/a"), "one")
		n.CheckHolds(n.Path("d"), "two")
	})
}

func TestAReadOnlyMountRefusesEveryChange(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("d/file", 10)
		n.Mount("--read-only")
		file, fresh := n.Path("d/file"), n.Path("fresh")
		_, openErr := os.OpenFile(file, os.O_RDWR, 0)
		for what, err := range map[string]error{
			"open": openErr, "create": os.WriteFile(fresh, nil, 0o644), "truncate": os.Truncate(file, 0),
			"unlink": unix.Unlink(file), "mkdir": os.Mkdir(fresh, 0o755), "rmdir": unix.Rmdir(n.Path("d")),
			"rename": os.Rename(file, fresh), "link": os.Link(file, fresh), "symlink": os.Symlink("x", fresh),
			"mkfifo": unix.Mkfifo(fresh, 0o644), "chmod": os.Chmod(file, 0), "chown": os.Chown(file, 0, 0),
			"utimes": unix.Utimes(file, nil), "setxattr": unix.Setxattr(file, "user.k", nil, 0), "access": unix.Access(file, unix.W_OK),
		} {
			n.Fails(what, err, unix.EROFS)
		}
		n.Check("d/file")
		checkOnly(n, "d")
	})
}
