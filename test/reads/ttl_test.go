package reads

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// view is all that a program sees of the folder that prepareChanges fills, under top.
func view(n *node.Node, top string) string {
	n.T().Helper()
	return n.Sh(n.Root, `ls -A "$1"/d; for name in changed removed added swapped; do
		stat -c "$name %F %a %s" "$1"/d/$name 2>/dev/null || echo no $name; cat "$1"/d/$name 2>/dev/null | cksum; done`, top)
}

// prepareChanges fills a folder, and returns what changes it in every way behind the mount's back.
func prepareChanges(n *node.Node) (change func()) {
	for _, name := range []string{"changed", "removed", "swapped"} {
		n.Put("d/"+name, 100)
	}
	return func() {
		n.Put("d/changed", 200)
		n.Put("d/added", 300)
		n.Sh(n.Backing, "chmod 600 d/changed; rm d/removed d/swapped; mkdir d/swapped")
	}
}

func TestByDefaultEveryOpenStatAndListingIsFresh(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		change := prepareChanges(n)
		view(n, n.Mount().Mnt)
		change()
		if got, want := view(n, n.Mnt), view(n, n.Backing); got != want {
			t.Errorf("the mount shows\n%sand the origin\n%s", got, want)
		}
	})
}

func TestAFolderThatIsReplacedElsewhereShowsItsNewFiles(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("latest/model", 100)
		n.Put("latest/old", 100)
		n.Mount().Check("latest/model", "latest/old")
		n.Sh(n.Backing, "mv latest previous")
		n.Put("latest/model", 100)
		n.Put("latest/new", 100)
		n.Check("latest/model", "latest/new")
		const tree = "find . -type f -exec cksum {} + | sort"
		if got, want := n.Sh(n.Mnt, tree), n.Sh(n.Backing, tree); got != want {
			t.Errorf("the mount shows\n%sand the origin\n%s", got, want)
		}
	})
}

func TestWithinTheTTLMetadataAndNotFoundCostNoCalls(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--ttl=1h", "--ttl=forever", "--read-only"} {
		t.Run(flag, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				change := prepareChanges(n)
				before := view(n, n.Mount(flag).Mnt)
				waitForQuiet(n)
				change()
				var after string
				if calls := n.Cost("calls", func() { after = view(n, n.Mnt) }); calls != 0 || after != before {
					t.Errorf("%d calls reached the origin, and the view went from\n%sto\n%s", calls, before, after)
				}
				remount(n, flag)
				if got, want := view(n, n.Mnt), view(n, n.Backing); got != want {
					t.Errorf("the next mount shows\n%sand the origin\n%s", got, want)
				}
			})
		})
	}
}

func TestChangesShowOnceTheTTLHasPassed(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		change := prepareChanges(n)
		view(n, n.Mount("--ttl=1s").Mnt)
		change()
		want := view(n, n.Backing)
		n.Eventually("the mount catches up", func() bool { return view(n, n.Mnt) == want })
	})
}

func TestAnUnchangedFileIsNotFetchedAgainAfterTheTTL(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("train", 2, 2*MiB)
		n.Mount("--ttl=100ms").Check(names...)
		n.Eventually("the origin is asked again", func() bool { return n.Cost("calls", func() { checkWarm(n, names...) }) > 0 })
	})
}

// pause stops the daemon, so that only what the kernel serves by itself can go on.
func pause(n *node.Node) (resume func()) {
	pid := n.Status().Daemon.PID
	n.Must(unix.Kill(pid, unix.SIGSTOP))
	n.Eventually("the daemon stops", func() bool {
		return n.Sh(n.Root, `grep -L '^State:.T' /proc/$1/task/*/status || true`, fmt.Sprint(pid)) == ""
	})
	return func() { n.Must(unix.Kill(pid, unix.SIGCONT)) }
}

func TestAFrozenMountServesWarmFilesWithoutTheDaemon(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("d", 5, 10*KiB)
		work := func(top string) string {
			const script = `top=$0; for name; do cksum < "$top/$name"; stat -c %s "$top/$name"; done; ! test -e "$top/d/missing"`
			return n.Exec("timeout", append([]string{"-s", "KILL", "10", "sh", "-ec", script, top}, names...)...).Stdout
		}
		want := work(n.Backing)
		work(n.Mount("--read-only", "--ttl=forever").Mnt)
		work(n.Mnt)
		defer pause(n)()
		if got := work(n.Mnt); got != want {
			t.Errorf("read\n%swant\n%s", got, want)
		}
	})
}

func TestACompleteLargeFileIsReadWithoutTheDaemonByPassthrough(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.NeedRoot("passthrough")
		data := n.Put("shard", 8*MiB)
		n.Mount("--ttl=1h")
		if n.At("plain").Mount("--no-passthrough").MountStatus().Passthrough {
			t.Error("--no-passthrough is ignored")
		}
		if !n.MountStatus().Passthrough {
			t.Skip("this kernel has no FUSE passthrough")
		}
		n.Check("shard")
		waitForQuiet(n)
		file, got := n.Open(n.Path("shard"), os.O_RDONLY), make([]byte, len(data))
		n.DropPages(file)
		resume := pause(n)
		rescue := time.AfterFunc(10*time.Second, resume)
		_, err := file.ReadAt(got, 0)
		if !rescue.Stop() {
			t.Error("the read waited for the daemon")
		}
		resume()
		if err != nil || !bytes.Equal(got, data) {
			t.Errorf("wrong bytes, or %v", err)
		}
	})
}

// The kernel fails an open with EIO when one inode mixes passthrough and page-cache handles.
func TestOpensNeverFailWhileAFileBecomesCompleteAndIsEvicted(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("shard", 4*MiB)
		n.Mount()
		early := n.Open(n.Path("shard"), os.O_RDONLY)
		n.Check("shard", "shard")
		n.Must(early.Close())
		n.Together(5, func(worker int) error {
			for range 6 {
				err := n.Verify("shard")
				if worker == 0 && err == nil {
					err = n.Command("stagefs", "evict", n.Path("shard")).Run()
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
}
