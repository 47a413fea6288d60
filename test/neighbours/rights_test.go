package neighbours

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/load"
	"stagefs/test/node"
)

func TestASecondJobHasTheRightsOfItsOwnGroup(t *testing.T) {
	t.Parallel()
	for _, form := range []string{"--no-namespace=false", "--no-namespace"} {
		t.Run(form, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				startJob(n, asUser)
				for name, group := range map[string]int{"first": node.User, "second": node.OtherUser} {
					n.Put(name, 100)
					n.Must(os.Chown(n.BackingPath(name), 0, group))
					n.Must(os.Chmod(n.BackingPath(name), 0o040))
				}
				const script = `for f in first second; do if cat $f >/dev/null 2>&1; then echo $f; fi; done; echo x >made`
				equal(n, "the files that open", n.Succeed(run(n, inOtherGroup, script, form)).Stdout, "second\n")
				equal(n, "the group of a new file", n.Stat(n.BackingPath("made")).Gid, node.OtherUser)
			})
		})
	}
}

// killedWriter starts to replace the file $1, and is killed.
const killedWriter = `sh -c 'exec 3>"$0"; echo half >&3; kill -9 $$' "$1" || true`

func TestAKilledWriterInAnotherPIDNamespaceKeepsTheOldCheckpoint(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		startJob(n, asUser)
		putText(n, "model.pt", "old")
		ownPIDs := append([]string{"unshare", "--pid", "--fork", "--mount-proc"}, asUser...)
		n.Succeed(run(n, ownPIDs, "set model.pt; "+killedWriter+"; echo new >other.pt"))
		n.CheckHolds(n.BackingPath("model.pt"), "old")
		n.CheckHolds(n.BackingPath("other.pt"), "new\n")
	})
}

func TestAKilledWriterUnderApptainersFusemountKeepsTheOldCheckpoint(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		user := n.As(node.User)
		putText(n, "model.pt", "old")
		image := n.Image()
		n.UserDir("image/data")
		program, err := exec.LookPath("stagefs")
		n.Must(err)
		mount := fmt.Sprintf("host:%s mount %s --cache-dir=%s /data", program, n.Origin, n.Cache)
		// In a user namespace, the kernel creates nothing in a mount's root until it has seen its owner.
		script := "test -d /data; " + killedWriter + `; echo new >/data/other.pt; until test "$(cat "$1")" = old; do sleep 0.1; done`
		user.Exec("timeout", "20", "apptainer", "exec", "--no-home", "--fusemount", mount, image, "sh", "-ec", script, "sh", "/data/model.pt")
		n.WaitForNoProcesses()
		n.CheckLists(n.Backing, "model.pt", "other.pt")
		n.CheckHolds(n.BackingPath("model.pt"), "old")
		n.CheckHolds(n.BackingPath("other.pt"), "new\n")
	})
}

func TestOneJobsLimitsDoNotFailAnother(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("python3")
		n.Put("shard", 8*node.MiB)
		n.Settle()
		startJob(n, slices.Concat([]string{"prlimit", "--nofile=256"}, limited("--fsize=67108864")))
		second := startJob(n, limited("--nofile=4096"))
		second.do(`/usr/bin/python3 -c 'import os; [os.open(f"part-{i}", os.O_WRONLY | os.O_CREAT) for i in range(400)]'`)
		second.do("dd if=/dev/zero of=large bs=1 count=1 seek=1G status=none; cat shard >/dev/null")
		equal(n, "the size of the large file", n.Stat(n.BackingPath("large")).Size, 1<<30+1)
		equal(n, "bytes fetched again", n.Fetched(func() { n.Succeed(run(n, asUser, "cat shard >/dev/null")) }), 0)
	})
}

func TestAJobWithAFileSizeLimitGetsItsCacheAndScratchAndKeepsItsLimit(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]string{"hard": "--fsize=67108864", "soft": "--fsize=67108864:"} {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				n.Put("shard", 2*node.MiB)
				n.Settle()
				const script = `cp shard "$TMPDIR"; trap '' XFSZ
					if dd if=/dev/zero of=large bs=1 count=1 seek=100M 2>/dev/null; then echo the limit is gone; fi`
				for _, want := range []int64{2 * node.MiB, 0} {
					fetched := n.Fetched(func() {
						result := n.Succeed(run(n, limited(limit), script, "--scratch=128M"))
						equal(n, "what the job printed", result.Stdout+result.Stderr, "")
					})
					equal(n, "bytes fetched", fetched, want)
				}
			})
		})
	}
}

func TestAKeeperThatIsOutOfDescriptorsSaysSoAndStillReplacesItsServer(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Mount()
		n.Exec("prlimit", "--nofile=64", fmt.Sprint("--pid=", node.Running("keeper")[0]))
		n.Need("bash")
		holder := n.Command("bash", "-ec", `for i in $(seq 80); do exec {fd}>"$0/$i"; done; echo >"$0/done"; read`, n.Mnt)
		_, err := holder.StdinPipe()
		n.Must(err)
		n.Must(holder.Start())
		n.Eventually("the files are open", func() bool { return n.Exists(n.BackingPath("done")) })
		awaitLog(n, "the keeper cannot hold an open file")
		load.ReplaceServer(n, unix.SIGKILL)
		equal(n, "files listed", len(n.List(n.Mnt)), 81)
	})
}
