package reads

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// The simulated origin goes by paths itself, so these tests mount a plain directory.

func TestAProgramStaysInItsWorkingDirectoryWhenThatIsRenamedElsewhere(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Origin = n.Backing
		n.PutBytes("run/sub/input", []byte("first\n"))
		// It gets ESTALE for as long as the kernel trusts the directory's old name.
		const script = `cd run; cat sub/input > /dev/null
			(cd "$1"; mv run run.old; mkdir -p run/sub; echo second | tee run/result > run/sub/input)
			until cp sub/input result; do sleep 0.1; done 2> "$2"/errors
			ls . sub; cat "$3"/run/result`
		if got := n.Mount().Sh(n.Mnt, script, n.Backing, n.Root, n.Mnt); got != ".:\nresult\nsub\n\nsub:\ninput\nsecond\n" {
			n.T().Errorf("the shell printed %q", got)
		}
		n.CheckHolds(n.BackingPath("run.old/result"), "first\n")
		for line := range strings.Lines(string(n.Read(n.Root + "/errors"))) {
			if !strings.Contains(line, "Stale file handle") {
				n.T().Errorf("meanwhile cp said %q", line)
			}
		}
	})
}

func TestAnAbsolutePathLeadsToTheDirectoryThatHasTheNameNow(t *testing.T) {
	t.Parallel()
	for _, ttl := range []string{"--ttl=0s", "--ttl=forever"} {
		t.Run(ttl, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				n.Origin = n.Backing
				n.PutBytes("runs/7/result", []byte("first\n"))
				const script = `cd runs/7; cat result; mv "$1"/runs "$1"/old; mkdir -p "$1"/runs/7; echo second > "$2"/runs/7/result`
				n.Mount(ttl).Sh(n.Mnt, script, n.Backing, n.Mnt)
				n.CheckHolds(n.BackingPath("old/7/result"), "first\n")
				n.CheckHolds(n.BackingPath("runs/7/result"), "second\n")

				n.Sh(n.Backing, "mv runs older; mkdir -p runs/7; echo third > runs/7/next")
				n.CheckHolds(n.Path("runs/7/next"), "third\n")
				n.Sh(n.Backing, "rm -r runs")
				if n.Exists(n.Path("runs/7/missing")) {
					n.T().Errorf("a name is found in a directory that is gone")
				}
			})
		})
	}
}

func TestNoCallOnAnOpenDirectoryReachesAnotherThatHasTakenItsName(t *testing.T) {
	t.Parallel()
	for _, leave := range []string{"mv run run.old", "rm -r run"} {
		for _, ttl := range []string{"--ttl=0s", "--ttl=1h"} {
			t.Run(leave+" "+ttl, func(t *testing.T) {
				node.Run(t, func(n *node.Node) {
					n.Origin = n.Backing
					n.PutBytes("run/result", []byte("first"))
					dir := int(n.Open(n.Mount(ttl).Path("run"), os.O_RDONLY).Fd())
					n.Stat(n.Path("run/result"))
					n.Sh(n.Backing, leave+"; mkdir run; printf second > run/result")
					before := n.Stat(n.BackingPath("run"))

					_, err := unix.Openat(dir, "result", unix.O_WRONLY|unix.O_TRUNC, 0)
					n.Fails("open", err, unix.ESTALE)
					_, err = unix.Openat(dir, "new.pt", unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, 0o644)
					n.Fails("create", err, unix.ESTALE)
					n.Fails("mkdir", unix.Mkdirat(dir, "sub", 0o755), unix.ESTALE)
					n.Fails("rename", unix.Renameat(dir, "result", dir, "moved"), unix.ESTALE)
					n.Fails("unlink", unix.Unlinkat(dir, "result", 0), unix.ESTALE)
					n.Fails("chmod", unix.Fchmod(dir, 0o700), unix.ESTALE)

					n.CheckHolds(n.BackingPath("run/result"), "second")
					if n.Stat(n.BackingPath("run")).Ctim != before.Ctim {
						n.T().Errorf("the new directory was changed")
					}
				})
			})
		}
	}
}
