package neighbours

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestTheDaemonHoldsNoFileOfAnOriginAndNoFUSEDevice(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("shard", node.MiB)
		n.Mount().Check("shard")
		n.Write(n.Open(n.Path("log"), os.O_WRONLY|os.O_CREATE), "x")
		for range 2 { // The second daemon is started by a keeper that holds the writer's file.
			daemon := n.Status().Daemon.PID
			open := n.Try("ls", "-l", fmt.Sprintf("/proc/%d/fd", daemon)).Stdout
			if !strings.Contains(open, n.Cache) || strings.Contains(open, n.Origin) || strings.Contains(open, "fuse") {
				t.Errorf("the daemon holds:\n%s", open)
			}
			n.Must(unix.Kill(daemon, unix.SIGKILL))
			n.Eventually("another daemon runs", func() bool { return n.Status().Daemon.PID != daemon })
		}
	})
}

func TestPinsHoldWhileTheirJobSleepsThroughAChangeOfDaemon(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pinned, stream := n.Dataset("pinned", 12, node.MiB), n.Dataset("stream", 24, node.MiB)
		n.Mount("--cache-size=24M")
		sleepers := slices.Concat(node.Running("keeper"), node.Running("server"))
		other := n.At("other").Mount()
		n.Stagefs("prefetch", "--pin", n.Path("pinned"))
		daemon := n.Status().Daemon.PID

		resume := n.Suspend(sleepers...)
		n.Must(unix.Kill(daemon, unix.SIGKILL))
		n.Eventually("another daemon runs", func() bool { return other.Status().Daemon.PID != daemon })
		for range 3 {
			other.Check(stream...)
		}
		resume()
		n.Eventually("the pins are back", func() bool { return n.StatusOf(n.Path("pinned")).Path.PinnedBytes >= 12*node.MiB })
		n.CheckWarm(pinned...)
	})
}

func TestAHungCacheDiskHoldsUpNeitherReadsNorSavesNorTheLog(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(64)
		warm, cold := n.Dataset("warm", 1, 2*node.MiB), n.Dataset("cold", 1, 2*node.MiB)
		n.Mount("--log-level=debug").Check(warm...)

		const freeze, thaw = 0xC0045877, 0xC0045878
		disk := int(n.Open(n.Disk, os.O_RDONLY).Fd())
		n.Must(unix.IoctlSetInt(disk, freeze, 0))
		defer func() { n.Must(unix.IoctlSetInt(disk, thaw, 0)) }() // What waits for a frozen disk cannot be killed.
		done := make(chan error, 1)
		go func() {
			err := n.Verify(slices.Concat(warm, cold)...)
			for i := 0; i < 100 && err == nil; i++ {
				err = os.WriteFile(n.Path("model.pt"), fmt.Append(nil, i), 0o644)
			}
			done <- err
		}()
		n.Eventually("the reads and saves end", func() bool { return len(done) > 0 })
		n.Must(<-done)
		n.CheckHolds(n.BackingPath("model.pt"), "99")
	})
}

func TestEmptyFilesInOneScratchDoNotFillAnother(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDiskInodes(256, 2048)
		victim, hog := startJob(n, asUser, "--scratch=64M"), startJob(n, asUser, "--scratch=1M")
		hog.do(`cd "$TMPDIR"; for i in $(seq 3000); do true 2>/dev/null >$i || break; done`)
		victim.do(`echo x >"$TMPDIR/t"`)
	})
}
