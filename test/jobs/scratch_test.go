package jobs

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"stagefs/test/node"
)

// fillDisk takes every free block, as an outsider.
func fillDisk(n *node.Node) {
	mentions(n, n.As(0).Try("dd", "if=/dev/zero", "of="+n.Disk+"/hog", "bs=64k", "oflag=append", "conv=notrunc").Stderr, "No space")
}

func TestScratchIsAShortPrivateEmptyPathThatRunsProgramsAndHoldsSockets(t *testing.T) {
	inBothForms(t, func(n *node.Node, form string) {
		n.Need("python3")
		j := n.StartJob(script(n, `test -z "$(ls -A "$TMPDIR")"; test -z "$STAGEFS_ROOT"; cd "$TMPDIR"; cp /bin/true t; ./t
			PATH=/usr/bin:$PATH python3 -c 'from multiprocessing.connection import *; l = Listener(); Client(l.address)'
			mkdir -p a/b; touch a/b/c; chmod 0 a/b a; echo "$TMPDIR ready"; read _`, "--scratch=8M", form)...).Await(" ready")
		dir, _, _ := strings.Cut(j.Output.String(), " ready")
		if len(dir) > 40 {
			n.T().Errorf("TMPDIR is too long for sockets: %s", dir)
		}
		if n.As(node.OtherUser).Try("ls", dir).Code == 0 {
			n.T().Errorf("another user can list %s", dir)
		}
		equal(n, "status", j.Send("\n").Wait(), 0)
		leftNothing(n)
	})
}

func TestTooMuchScratchIsRefusedWithHowMuchCouldBeHad(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.LoopDisk(128)
		holder := n.StartJob(script(n, "echo ready; read _", "--scratch=64M")...).Await("ready")
		for _, size := range []string{"1G", "64M"} {
			result := n.Try("stagefs", script(n, "echo started", n.Origin, "--scratch="+size)...)
			equal(n, "status", result.Code, 1)
			equal(n, "output", result.Stdout, "")
			mentions(n, result.Stderr, "--scratch", "MiB is free", "64 MiB")
		}
		holder.Send("\n").Wait()
		n.Stagefs(script(n, "true", "--scratch=64M")...)
		leftNothing(n)
	})
}

func TestAWritePastTheScratchGetsENOSPCAndTheSummaryNamesTheFlag(t *testing.T) {
	onNode(t, func(n *node.Node) {
		result := n.Stagefs(script(n, `head -c 17M /dev/zero 2>&1 >"$TMPDIR/t" || echo "size $(wc -c <"$TMPDIR/t")"`, "--scratch=16M")...)
		mentions(n, result.Stdout, "No space left", fmt.Sprintln("size", 16*node.MiB))
		mentions(n, result.Stderr, "peak 16 MiB of 16 MiB", "--scratch")
	})
}

func TestScratchEvictsTheCacheAndTheCacheCannotTakeItBack(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.WithoutRaceDetector()
		n.Dataset("train", 25, 4*node.MiB)
		n.LoopDisk(128)
		n.Settle()
		const epoch = `cat "$1"/train/* >/dev/null; `
		n.Stagefs(script(n, epoch, n.Origin, "--cache-size=100M")...)
		if used := n.DiskUsed(); used < 80*node.MiB {
			n.T().Fatalf("the cache holds only %d bytes", used)
		}
		n.Stagefs(script(n, epoch+`head -c 62M /dev/urandom >"$TMPDIR/t"; sync "$TMPDIR/t"`, n.Origin, "--cache-size=100M", "--scratch=64M")...)
		if used := n.DiskUsed(); used > 64*node.MiB {
			n.T().Errorf("%d bytes are in use after the job", used)
		}
	})
}

func TestTwoJobsFillAndRefillTheirScratchOnADiskThatAnOutsiderKeepsFull(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.WithoutRaceDetector()
		n.LoopDisk(128)
		const work = `cd "$TMPDIR"; echo ready; read _
			head -c 31M /dev/urandom >a; sync a; rm a; echo removed; read _
			head -c 31M /dev/urandom >b; sync b; : >b; echo truncated; read _
			for i in $(seq 120); do head -c 250K /dev/urandom >$i; done; sync *; echo refilled; read _`
		jobs := []*node.Job{n.StartJob(script(n, work, "--scratch=32M")...), n.StartJob(script(n, work, "--scratch=32M")...)}
		for _, step := range []string{"ready", "removed", "truncated", "refilled"} {
			for _, j := range jobs {
				j.Await(step)
			}
			fillDisk(n)
			for _, j := range jobs {
				j.Send("\n")
			}
		}
		for _, j := range jobs {
			equal(n, "status", j.Wait(), 0)
		}
		leftNothing(n)
		n.Must(os.Remove(n.Disk + "/hog"))
		if used := n.DiskUsed(); used > 4*node.MiB {
			n.T().Errorf("%d bytes are in use after the jobs", used)
		}
	})
}

func TestDeletingAtTheLimitMakesRoomAtOnce(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.WithoutRaceDetector()
		n.Stagefs(script(n, `cd "$TMPDIR"; ! cat /dev/zero >t 2>/dev/null
			for i in $(seq 8); do rm t; head -c 7M /dev/zero >t; done
			for i in $(seq 8); do head -c 7M /dev/zero >t; done`, "--scratch=8M")...)
	})
}

func TestScratchHoldsExactlyItsSize(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Stagefs(script(n, `head -c 16M /dev/zero >"$TMPDIR/t"`, "--scratch=16M")...)
	})
}
