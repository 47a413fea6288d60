package faults

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/load"
	"stagefs/test/node"
)

func awaitCacheFault(n *node.Node, names []string) {
	n.T().Helper()
	n.Eventually("status says why nothing is cached", func() bool {
		n.Check(names...)
		return n.Status().Cache.Fault != ""
	})
}

func TestAJobOutlivesTheCacheDisk(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(64)
		cached, cold := mixedFiles(n, "warm"), mixedFiles(n, "cold")
		data := n.Put("held", 2*node.MiB)
		logFile := filepath.Join(n.Root, "stagefs.log")
		n.Mount("--log-file=" + logFile).Warm(append(cached, "held")...)
		held, save := n.Open(n.Path("held"), os.O_RDONLY), n.Open(n.Path("model.pt"), os.O_WRONLY|os.O_CREATE)
		n.Write(save, "saved")

		n.CutDiskPower()
		n.Check(slices.Concat(cached, cold)...)
		expectContent(n, held, data)
		n.Must(save.Close())
		awaitCacheFault(n, cold)
		log := string(n.Read(logFile))
		expect(n, strings.Count(log, "input/output error") == 1, "the log should give the cause once:\n%s", log)

		load.ReplaceDaemon(n, unix.SIGKILL)
		n.Check(slices.Concat(cached, cold)...)
		expectContent(n, held, data)
		n.Sh(n.Mnt, "test $(cat model.pt) = saved; echo again > model.pt")
		n.Must(held.Close())
		n.Stop()
	})
}

func TestWhatWasNotDurableAtAPowerCutIsFetchedAgain(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(128)
		durable, recent := mixedFiles(n, "durable"), mixedFiles(n, "recent")
		n.Mount().Warm(durable...)
		n.Remount().Check(recent...)
		n.CutDiskPower()
		n.Stop()
		n.RestoreDiskPower()

		n.Mount().Check(recent...)
		n.CheckWarm(durable...)
		expectNoOrphans(n)
	})
}

func TestCachingResumesWhenAReadOnlyDiskIsWritableAgain(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(64)
		cached, cold := mixedFiles(n, "warm"), mixedFiles(n, "cold")
		n.Mount().Warm(cached...)
		n.Stop() // A disk with files open for writing cannot be remounted.
		n.Exec("mount", "-o", "remount,ro", n.Disk)
		logFile := filepath.Join(n.Root, "stagefs.log")
		n.Mount("--log-file=" + logFile)
		load.ReplaceDaemon(n, unix.SIGKILL)
		n.Check(slices.Concat(cached, cold)...)
		awaitCacheFault(n, cold)
		expect(n, strings.Contains(n.Status().Cache.Fault, "read-only"), "status says %q", n.Status().Cache.Fault)
		n.Sh(n.Mnt, "echo saved > model.pt")

		n.Exec("mount", "-o", "remount,rw", n.Disk)
		n.Warm(slices.Concat(cached, cold)...)
		expect(n, n.Status().Cache.Fault == "", "status still shows the fault")
		n.Eventually("the log says so", func() bool { return strings.Contains(string(n.Read(logFile)), "caching resumes") })
	})
}

func TestCachingResumesWhenAFullDiskHasRoomAgain(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(64)
		names := mixedFiles(n, "train")
		n.Mount()
		free := n.FillDisk()
		n.Check(names...)
		n.Sh(n.Mnt, "echo saved > model.pt")
		load.ReplaceDaemon(n, unix.SIGKILL)
		n.Check(names...)

		free()
		n.Warm(names...)
	})
}
