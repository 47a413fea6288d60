package faults

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/load"
	"stagefs/test/node"
)

// sly damage keeps the size and puts the modification time back, as `rsync --inplace` would.
var sly = load.Damage{Name: "overwritten with its time kept", Apply: func(path string, size int64) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, node.Random(int(size)), 0); err != nil {
		return err
	}
	return os.Chtimes(path, time.Time{}, info.ModTime())
}}

func damage(n *node.Node, how load.Damage, part string) {
	n.T().Helper()
	n.T().Logf("%s: %s", part, how.Name) // Shown if what follows fails.
	expect(n, how.Under(filepath.Join(n.Cache, part)) > 0, "there is nothing in %q to damage", part)
}

// expectNoOrphans shows that whatever the cache forgot, its blocks came back.
func expectNoOrphans(n *node.Node) {
	n.T().Helper()
	n.Eventually("clean leaves no data", func() bool {
		n.Stagefs("clean")
		return n.Sh(n.Cache, "find . -path './data/*' -type f") == ""
	})
}

func TestDamageBetweenMountsCostsOnlyAFetch(t *testing.T) {
	t.Parallel()
	for _, part := range []string{"data", "index", "format", "."} {
		t.Run(part, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				names := mixedFiles(n, "train")
				n.Mount().Warm(names...)
				for _, how := range append(load.Damages, sly) {
					n.Stop()
					damage(n, how, part)
					n.Mount().Warm(names...)
				}
				n.Remount()
				n.CheckWarm(names...)
				expectNoOrphans(n)
			})
		})
	}
}

func TestDamageUnderAMountCostsOnlyAFetch(t *testing.T) {
	t.Parallel()
	for _, part := range []string{"data", "index", "."} {
		t.Run(part, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				names := mixedFiles(n, "train")
				fresh := n.Dataset("fresh", len(load.Damages)+1, 100)
				n.Mount().Warm(names...)
				daemon := n.Status().Daemon.PID
				for i, how := range append(load.Damages, sly) {
					n.Eventually("there is something to damage", func() bool { return how.Under(filepath.Join(n.Cache, part)) > 0 })
					t.Log(how.Name)
					n.Warm(append(names, fresh[i])...)
				}
				expect(n, n.Status().Daemon.PID == daemon, "the daemon died of it")
				n.Remount().Warm(names...)
				expectNoOrphans(n)
			})
		})
	}
}

func TestAnOpenFileOutlivesDamageToItsCopy(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		contents := map[string][]byte{"small": n.Put("small", 5000), "large": n.Put("large", 5*node.MiB)}
		n.Mount()
		for _, how := range append(load.Damages, sly) {
			for name, data := range contents {
				n.Warm(name)
				file := n.Open(n.Path(name), os.O_RDONLY)
				expectContent(n, file, data)
				damage(n, how, "data")
				expectContent(n, file, data)
				n.Must(file.Close())
			}
		}
	})
}

func TestAFlippedBitOnTheDiskIsNotServed(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"default": nil, "passthrough": withPassthrough} {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				n.LoopDisk(64)
				names := mixedFiles(n, "train")
				n.Mount(flags...).Warm(names...)
				n.Stop()
				for _, name := range names {
					content := n.Read(n.BackingPath(name))
					n.FlipBitOnDisk(content[len(content)/4096*4096-4096:][:64])
				}
				n.Mount(flags...).Warm(names...)
				n.Eventually("each is logged once", func() bool { return strings.Count(n.Log(), "checksum") == len(names) })
			})
		})
	}
}

func TestAPartialCopyThatIsOverwrittenWithItsTimeKeptIsNotServed(t *testing.T) {
	t.Parallel()
	for name, afterwards := range map[string]func(n *node.Node){
		"under the mount":     func(*node.Node) {},
		"between mounts":      func(n *node.Node) { n.Remount() },
		"and then prefetched": func(n *node.Node) { n.Stagefs("prefetch", n.Path("shard")) },
	} {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				n.Put("shard", 6*node.MiB)
				n.Mount()
				for range 2 { // The second read is from the cache file, so the chunk has been checked.
					n.Sh(n.Mnt, "dd if=shard of=/dev/null bs=4096 count=1 iflag=direct status=none")
				}
				damage(n, sly, "data")
				afterwards(n)
				n.Warm("shard")
			})
		})
	}
}

func TestGarbageInAnyPageOfTheIndexIsSurvived(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.WithoutRaceDetector()
		const page = 4096
		names := n.Dataset("train", 100, 100)
		n.Mount().Warm(names...)
		for number := range 8 {
			n.Stop()
			index := n.Open(filepath.Join(n.Cache, "index"), os.O_WRONLY)
			_, err := index.WriteAt(node.Random(page/2), int64(number*page+number%2*16)) // Every other one keeps its header.
			n.Must(err)
			n.Must(index.Close())
			n.Mount().Warm(names...)
		}
	})
}

func TestAfterTheCacheDirectoryIsRemovedOneDaemonCachesAgain(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := mixedFiles(n, "train")
		n.Mount().Warm(names...)
		daemon := n.Status().Daemon.PID
		save := n.Open(n.Path("model.pt"), os.O_WRONLY|os.O_CREATE)
		n.Write(save, "saved")
		removeCache := func() { // The daemon may add a file while the directory is being emptied.
			n.Eventually("the cache directory is removed", func() bool { return os.RemoveAll(n.Cache) == nil })
		}

		removeCache()
		second := n.At("second").Mount()
		expect(n, second.Status().Daemon.PID == daemon, "the second mount started a daemon of its own")
		removeCache()
		n.Warm(names...)
		n.Must(save.Close())
		n.Sh(n.Mnt, "test $(cat model.pt) = saved; echo again > model.pt")
		info, err := os.Stat(n.Cache)
		n.Must(err)
		expect(n, info.Mode().Perm() == 0o700, "the directory came back as %v", info.Mode())

		removeCache()
		load.ReplaceDaemon(n, unix.SIGKILL)
		second.Warm(names...)
		n.Eventually("one daemon is left", func() bool { return len(processes("daemon")) == 1 })
		second.Unmount()
		n.Stop()
	})
}
