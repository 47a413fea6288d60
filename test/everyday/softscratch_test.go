package everyday

import (
	"os"
	"testing"

	"stagefs/test/node"
)

func TestSoftScratchIsAPrivatePlainDirectoryWhoseSizeIsMeasuredAndNotEnforced(t *testing.T) {
	withEach(t, bothForms, func(n *node.Node, form string) {
		n.LoopDisk(64)
		result := n.Stagefs(script(n, `cd "$TMPDIR"; ls -A; stat -fc %T .; stat -c %a .; head -c 12M /dev/zero >t; ln t u`, "--scratch=4M:soft", form)...)
		equal(n, "the output", result.Stdout, "ext2/ext3\n700\n")
		mentions(n, result.Stderr, "peak 12 MiB of 4.0 MiB")
		leftNothing(n)
	})
}

func TestTheCacheStaysOutOfSoftScratchsBlocksAndInodesThroughRestarts(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Dataset("large", 14, 4*node.MiB)
		n.Dataset("small", 500, 100)
		n.LoopDiskInodes(64, 512)
		n.Settle()
		const epoch = `cat "$1"/small/* "$1"/large/* >/dev/null`
		flags := []string{n.Origin + ":ro", "--cache-size=100%"}
		n.Stagefs(script(n, epoch, flags...)...)
		j := start(n, script(n, `echo ready; read _; `+epoch+`; cd "$TMPDIR"; head -c 31M /dev/zero >t; sync t; touch $(seq 200)`,
			append(flags, "--scratch=32M:soft")...)...).await("ready")
		j.kill("daemon")
		j.kill("server")
		n.Eventually("the new daemon knows of the scratch", func() bool { return cacheStatus(n).Cache.ScratchBytes == 32*node.MiB })
		mentions(n, n.Try("stagefs", script(n, "true", "--scratch=32M:soft")...).Stderr, "other jobs hold 32 MiB")
		equal(n, "the status", j.resume().wait(), 0)
		leftNothing(n)
	})
}

func TestSoftScratchIsRemovedAfterAKill(t *testing.T) {
	onNode(t, func(n *node.Node) {
		for _, victim := range []string{"run", "supervise", "all"} {
			j := start(n, script(n, `cd "$TMPDIR"; mkdir d; echo x >d/t; chmod 0 d; echo ready; read _`, "--scratch=8M:soft")...).await("ready")
			j.kill(victim)
			j.wait()
			if victim == "all" { // Nothing is left to clear up, until the next job.
				n.WaitForNoProcesses()
				n.Stagefs(script(n, "true", "--scratch=8M:soft")...)
			}
			leftNothing(n)
		}
	})
}

func TestThePrologGivesSoftScratchToTheJobsUserAlone(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.LoopDisk(64)
		for range 2 {
			equal(n, "the prolog's warnings", n.As(0).Stagefs("prolog", "--job=7", "--user=2", "--scratch=8M:soft").Stderr, "")
			output := n.Sh("/", `eval "$(stagefs env --job=7)"; stat -fc %T "$TMPDIR"; head -c 9M /dev/zero >>"$TMPDIR/t"; echo "$TMPDIR"`)
			equal(n, "the output", output, "ext2/ext3\n/run/stagefs/7/.scratch\n")
		}
		equal(n, "the file's size", n.Stat("/run/stagefs/7/.scratch/t").Size, 18*node.MiB)
		mentions(n, n.As(node.OtherUser).Try("ls", "/run/stagefs/7/.scratch").Stderr, "Permission denied")
		equal(n, "the epilog's warnings", n.As(0).Stagefs("epilog", "--job=7").Stderr, "")
		leftNothing(n)
		_, err := os.Lstat("/run/stagefs/7")
		equal(n, "whether the job's directory is gone", os.IsNotExist(err), true)
	})
}

func TestAnUnknownKindOfScratchIsRefused(t *testing.T) {
	onNode(t, func(n *node.Node) {
		result := n.Try("stagefs", script(n, "true", "--scratch=8M:sfot")...)
		equal(n, "the status", result.Code, 2)
		mentions(n, result.Stderr, "200G:soft")
	})
}

func TestScratchWithoutASizeTakesTheCachesRoomAndHasSlurmsNameToo(t *testing.T) {
	withEach(t, bothForms, func(n *node.Node, form string) {
		n.Dataset("large", 24, 4*node.MiB)
		n.LoopDisk(128)
		n.Settle()
		flags := []string{n.Origin + ":ro", "--cache-size=100%", form}
		n.Stagefs(script(n, `cat "$STAGEFS_ROOT$1"/large/* >/dev/null`, flags...)...)
		const work = `test "$SLURM_TMPDIR" = "$TMPDIR"; for i in $(seq 40); do head -c 2M /dev/zero >"$TMPDIR/$i"; sleep 0.05; done`
		mentions(n, n.Stagefs(script(n, work, append(flags, "--scratch=auto")...)...).Stderr, "scratch: peak 80 MiB\n")
		mentions(n, n.Try("stagefs", script(n, "true", "--scratch=auto:hard")...).Stderr, "needs a size")
		leftNothing(n)
	})
}
