package everyday

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

// inOverlay is the arguments of a job that works in the origin, which it stages out.
// Its script can wait until a name has arrived there, or has gone. It can also grow a file by steps of
// 4 MiB, each once there is room: a small disk's headroom is no match for a busy machine's delays.
func inOverlay(n *node.Node, text string, flags ...string) []string {
	prelude := fmt.Sprintf(`cd "$1"; test "$(stat -fc %%T .)" = overlayfs
		arrived() { until cmp -s "$1" %[1]s/"$1"; do sleep 0.05; done; }
		gone() { while test -e %[1]s/"$1"; do sleep 0.05; done; }
		room() { for _ in $(seq 1000); do test $(stat -fc %%$1 .) -lt $2 || return 0; sleep 0.01; done; return 1; }
		grow() { for i in $(seq $2); do room a 1536; head -c 4M /dev/zero >>"$1"; done; }
		`, n.Backing)
	return script(n, prelude+text, append(flags, "--stage-out="+n.Origin)...)
}

// asUserAndRoot is onNode for both. A plain user's job has a user namespace, and root's has none.
func asUserAndRoot(t *testing.T, body func(n *node.Node)) {
	t.Run("user", func(t *testing.T) { onNode(t, body) })
	t.Run("root", func(t *testing.T) { onNode(t, func(n *node.Node) { body(n.As(0)) }) })
}

var noSpareRoom = []string{"--cache-size=100%", "--min-free=0"}

func fillCache(n *node.Node) {
	n.Settle()
	n.Stagefs(script(n, `cat "$1"/data/* >/dev/null`, append(noSpareRoom, n.Origin+":ro")...)...)
}

func fullStatus(n *node.Node) (status control.Status) {
	n.Must(json.Unmarshal([]byte(n.Stagefs("status", "--json").Stdout), &status))
	return status
}

func TestAFullCacheGivesItsBlocksToOutputsAsTheyAreWritten(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.WithoutRaceDetector()
		n.Dataset("data", 32, 4*node.MiB)
		n.LoopDisk(128)
		fillCache(n)
		j := start(n, inOverlay(n, "echo ready; read _; grow model 24", noSpareRoom...)...).await("ready")
		status := fullStatus(n)
		equal(n, "whether the start left most of the cache", status.Cache.UsedBytes > 80*node.MiB, true)
		equal(n, "the scratch that status shows", status.Cache.ScratchBytes, 0)
		equal(n, "the mounts that status shows", len(status.Mounts), 1)
		equal(n, "the status", j.resume().wait(), 0)
		equal(n, "the model's size", n.Stat(n.BackingPath("model")).Size, 96*node.MiB)
		leftNothing(n)
	})
}

func TestAFullCacheGivesItsInodesToOutputsThroughRestarts(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Dataset("data", 1000, 100)
		n.LoopDiskInodes(64, 1024)
		fillCache(n)
		const write = `mkdir many; for i in $(seq 30); do room d 50; touch $(seq -f many/$i-%g 20); done`
		j := start(n, inOverlay(n, "echo ready; read _; "+write, noSpareRoom...)...).await("ready")
		old := fullStatus(n)
		j.kill("daemon")
		j.kill("server")
		n.Eventually("both have been replaced", func() bool {
			var now control.Status
			_ = json.Unmarshal([]byte(n.Try("stagefs", "status", "--json").Stdout), &now)
			newDaemon := now.Daemon.PID != 0 && now.Daemon.PID != old.Daemon.PID
			return newDaemon && len(now.Mounts) == 1 && now.Mounts[0].Takeovers > 0
		})
		equal(n, "the status", j.resume().wait(), 0)
		equal(n, "the number of outputs", len(n.List(n.BackingPath("many"))), 600)
	})
}

func TestAHardScratchThatWasSizedForTheOutputsGivesThemItsRoom(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.WithoutRaceDetector()
		n.LoopDisk(128)
		const steps = `fallocate -l 100M $TMPDIR/all; rm $TMPDIR/all
			grow model 10; echo ready; read _; grow model 10; grow $TMPDIR/rest 4`
		j := start(n, inOverlay(n, steps, "--scratch=100MiB", "--min-free=0")...).await("ready")
		j.kill("server")
		equal(n, "the status", j.resume().wait(), 0)
		equal(n, "the model's size", n.Stat(n.BackingPath("model")).Size, 80*node.MiB)
		leftNothing(n)
	})
}

func TestAHardScratchDoesNotLendItsRoomToSomeoneElseWhoFillsTheDisk(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.LoopDisk(128)
		j := start(n, inOverlay(n, `echo ready; read _; head -c 60M /dev/zero >$TMPDIR/t`, "--scratch=80MiB")...).await("ready")
		n.As(node.OtherUser).Sh(n.Disk, `for i in $(seq 10); do cat /dev/zero >>hog || sleep 0.05; done`)
		equal(n, "the status", j.resume().wait(), 0)
	})
}

func TestAFullDiskIsAClearErrorThatLosesNoOutput(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.LoopDisk(64)
		n.Sh(n.Backing, "echo old >last")
		result := n.Try("stagefs", inOverlay(n, `echo new >last; echo 42 >result; head -c 80M /dev/zero >large`)...)
		equal(n, "the status", result.Code, 1)
		mentions(n, result.Stderr, "No space left on device", "the local disk was full", "--cache-dir")
		n.CheckHolds(n.BackingPath("last"), "new\n")
		n.CheckHolds(n.BackingPath("result"), "42\n")
		leftNothing(n)
	})
}

func TestAnOutputThatWasDeliveredAndRemovedNeverComesBack(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Sh(n.Backing, "mkdir steps; echo old >steps/0")
		j := start(n, inOverlay(n, `mkdir new; for f in a steps/0 steps/1 new/2; do echo $f >$f; arrived $f; done
			echo ready; read _; ls -R >/dev/null; echo listed; read _
			rm -r a steps/* new; for f in a steps/0 steps/1 new; do test ! -e $f; done; echo "left: $(find . -mindepth 1)."; read _`)...)
		j.await("ready").kill("server") // The next one lists the origin anew.
		j.resume().await("listed")
		j.resume().await("left: ./steps.")
		equal(n, "the status", j.resume().wait(), 0)
		n.CheckLists(n.Backing, "steps")
		n.CheckLists(n.BackingPath("steps"))
	})
}

func TestAJobKeepsItsFilesAndDirectoriesWhateverBecomesOfTheOldOnes(t *testing.T) {
	asUserAndRoot(t, func(n *node.Node) {
		n.Sh(n.Backing, "mkdir logs old theirs; echo 1 | tee logs/log model old/moved theirs/table; head -c 8M /dev/urandom >large")
		sum := n.Sh(n.Backing, "cksum <large")
		n.Settle()
		j := start(n, inOverlay(n, `exec 3<large; echo 2 | tee -a logs/log >>model; mv old/moved .; rm -r old
			echo small >new; mv new large; arrived large; arrived model; arrived logs/log; gone old
			cksum <&3; cd theirs; echo ready; read _
			echo 3 >mine; ls mine .; cd ..; mkdir -p logs theirs; cat logs/log model moved; stat logs/log model moved theirs >/dev/null
			echo 4 >new; mv new model; echo done`)...).await("ready")
		n.Must(os.RemoveAll(n.BackingPath("theirs")))
		j.kill("server") // The next one trusts no attributes, as after the TTL.
		equal(n, "the status", j.resume().wait(), 0)
		mentions(n, j.output(), sum, ".:\nmine\n1\n2\n1\n2\n1\ndone\n")
		n.CheckHolds(n.BackingPath("model"), "4\n")
	})
}

func TestTheFilesOfASharedProjectCanBeChangedAsOnTheOrigin(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.As(0).Sh(n.Backing, `mkdir -m2775 shared; mkdir -p closed/mine; echo 1 | tee shared/log shared/last shared/stale closed/table frozen
			chown -R 1:1 closed; chown -R 1:2 shared; chown 2:2 closed/mine frozen; chmod 664 shared/log; chmod 444 frozen`)
		n.Must(unix.Setxattr(n.BackingPath("frozen"), "user.note", []byte("kept"), 0))
		n.Must(unix.Setxattr(n.BackingPath("shared/log"), "security.label", []byte("site"), 0))
		n.Stagefs(inOverlay(n, `echo 2 >>shared/log; echo 2 >shared/new; mv -f shared/new shared/last; rm -f shared/stale
			echo 2 >closed/mine/result; mv frozen moved
			for refused in closed/table closed/new moved; do (echo 2 >>$refused) 2>&1 | grep -q 'Permission denied'; done`)...)
		n.CheckHolds(n.BackingPath("shared/log"), "1\n2\n")
		n.CheckHolds(n.BackingPath("shared/last"), "2\n")
		n.CheckHolds(n.BackingPath("closed/mine/result"), "2\n")
		n.CheckLists(n.BackingPath("shared"), "last", "log")
		equal(n, "the modes", n.Sh(n.Backing, "stat -c %a shared shared/log closed moved"), "2775\n664\n755\n444\n")
	})
}

func TestCreatingFilesBesideOldOnesCostsTheOriginOneListing(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Dataset("steps", 8, 4*node.MiB)
		n.As(0).Sh(n.Backing, "echo 1 >steps/log; mkdir steps/.stagefs-1.tmp; touch steps/.stagefs-2.tmp")
		n.Settle()
		j := start(n, inOverlay(n, `cd steps; ls -lA | grep -c -v total; cat $(ls | head -1) >/dev/null; echo ready; read _
			for i in $(seq 200); do test ! -e $i; test ! -e .$i; done; echo looked; read _`)...).await("9\nready")
		equal(n, "whether just one checkpoint was fetched", n.Network(nil)["read_bytes"] < 5*node.MiB, true)
		calls := n.Cost("calls", func() { j.resume().await("looked") })
		equal(n, "the calls to the origin", calls, 0)
		equal(n, "the status", j.resume().wait(), 0)
	})
}

func TestAJobCreatesOutputsWhileTheirDestinationHangs(t *testing.T) {
	onNode(t, func(n *node.Node) {
		j := start(n, script(n, `echo ready; read _; echo 1 >"$1"/log; mkdir "$1"/step; echo written; read _`, "--stage-out="+n.Origin)...)
		j.await("ready")
		n.Network(node.Net{"stall": 1})
		j.resume().await("written")
		n.Network(node.Net{"stall": 0})
		equal(n, "the status", j.resume().wait(), 0)
		n.CheckLists(n.Backing, "log", "step")
	})
}
