package reads

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// slack is what the disk may hold beside the cache's limit: directories, the log and ext4's own blocks.
const slack = 1 * MiB

// peakUse is the most that the loop disk held while work ran.
func peakUse(n *node.Node, work func()) (peak int64) {
	var watcher sync.WaitGroup
	done := make(chan struct{})
	defer watcher.Wait()
	defer close(done)
	watcher.Go(func() {
		for {
			peak = max(peak, n.DiskUsed())
			select {
			case <-done:
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	})
	work()
	return
}

func freeBytes(n *node.Node) int64 {
	stats := n.DiskStats()
	return int64(stats.Bavail) * stats.Frsize
}

func TestSixteenReadersRaceForAFullDisk(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(32)
		names := n.Dataset("train", 16, 3*MiB)
		n.Put("larger-than-the-disk.h5", 36*MiB)
		n.Mount("--cache-size=100%", "--min-free=0")
		n.Together(16, func(worker int) error {
			order := shuffled(names, worker)[:5]
			if worker < 2 {
				order = append(order, "larger-than-the-disk.h5")
			}
			return n.Verify(order...)
		})
		if used := n.DiskUsed(); used < 8*MiB {
			t.Errorf("only %d bytes were cached", used)
		}
		n.Eventually("nothing stays reserved", func() bool { return n.Status().Cache.ReservedBytes == 0 })
	})
}

func TestTheLimitHoldsWhileFilesStayMapped(t *testing.T) {
	eachReadPath(t, func(t *testing.T, n *node.Node, flags ...string) {
		n.LoopDisk(96)
		contents := make([][]byte, 8)
		for i := range contents {
			contents[i] = n.Put(fmt.Sprint(i), 4*MiB)
		}
		n.Mount(append(flags, "--cache-size=16MiB")...)
		mappings := make([][]byte, len(contents))
		peak := peakUse(n, func() {
			n.Check("0", "1", "2")
			for i := range contents {
				file := n.Open(n.Path(fmt.Sprint(i)), os.O_RDONLY)
				mappings[i] = n.Map(file, unix.PROT_READ)
				n.Must(file.Close())
			}
			for range 4 { // Enough misses for the newcomers to claim the mapped files' room.
				n.Check("5", "6", "7")
			}
			for i := range contents {
				if !bytes.Equal(mappings[i], contents[i]) {
					t.Errorf("wrong bytes in mapping %d", i)
				}
			}
		})
		if peak < 8*MiB || peak > 16*MiB+slack {
			t.Errorf("the peak was %d KiB under a limit of 16 MiB", peak/KiB)
		}
	})
}

func TestTheLimitCountsBlocksOfTinyFilesAndTheIndex(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.WithoutRaceDetector()
		n.LoopDisk(64)
		names := n.Dataset("tiny", 1200, 10)
		n.Mount("--cache-size=3MiB", "--read-only")
		peak := peakUse(n, func() {
			n.Together(4, func(worker int) error { return n.Verify(names[worker*300:][:300]...) })
			n.Stop()
		})
		if peak < MiB || peak > 3*MiB+128*KiB {
			t.Errorf("the peak was %d KiB under a limit of 3 MiB", peak/KiB)
		}
	})
}

func TestASmallerLimitShrinksAnOldCache(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(64)
		names := n.Dataset("train", 10, 2*MiB)
		n.Mount("--cache-size=32M").Check(names...)
		n.Remount("--cache-size=8M")
		n.Eventually("the cache fits its new limit", func() bool { return n.DiskUsed() <= 8*MiB+slack })
		n.Check(names...)
	})
}

func TestCachingResumesAfterAnOutsiderFilledTheDisk(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(48)
		first, second := n.Dataset("a", 3, 2*MiB), n.Dataset("b", 3, 2*MiB)
		n.Mount()
		free := n.FillDisk()
		n.Check(first...)
		free()
		n.Warm(second...)
	})
}

func TestMinFreeIsLeftToOthers(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(48)
		names := n.Dataset("train", 16, 2*MiB)
		n.Mount("--cache-size=100%", "--min-free=24M")
		n.Check(names...)
		if free, used := freeBytes(n), n.DiskUsed(); free < 24*MiB-slack || used < 8*MiB {
			t.Errorf("%d KiB are free and %d KiB cached, with 24 MiB to be left", free/KiB, used/KiB)
		}
	})
}

func TestAnIdleCacheGivesWayWhenOthersFillTheDisk(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(48)
		names := n.Dataset("train", 10, 2*MiB)
		n.Mount("--cache-size=24M", "--min-free=16M").Check(names...)
		n.Exec("fallocate", "-l", fmt.Sprint(freeBytes(n)-4*MiB), n.Disk+"/hog")
		n.Eventually("16 MiB are free again", func() bool { return freeBytes(n) >= 16*MiB-slack })
		n.Check(names...)
	})
}

func TestADiskShortOfInodesKeepsSomeForOthers(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDiskInodes(64, 400)
		names := n.Dataset("tiny", 600, 100)
		n.Mount("--min-free=10%", "--read-only")
		n.Together(4, func(worker int) error { return n.Verify(names[worker*150:][:150]...) })
		waitForQuiet(n)
		if stats := n.DiskStats(); stats.Ffree < stats.Files/10-2 {
			t.Errorf("%d of %d inodes are free", stats.Ffree, stats.Files)
		}
		if files := n.Status().Cache.Files; files < 50 {
			t.Errorf("only %d files were cached", files)
		}
	})
}

func TestMoreFilesAreOpenThanTheDaemonHasDescriptors(t *testing.T) {
	t.Parallel()
	for _, size := range []string{"64M", "2M"} {
		t.Run("cache of "+size, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				names := n.Dataset("shards", 500, 20*KiB)
				n.Settle()
				n.Sh(n.Root, `ulimit -n 256; exec stagefs mount "$@"`, n.Origin, n.Mnt, "--cache-size="+size)
				var files []*os.File
				for _, name := range names {
					files = append(files, n.Open(n.Path(name), os.O_RDONLY))
				}
				for range 2 {
					for i, file := range files {
						got := make([]byte, 20*KiB)
						_, err := file.ReadAt(got, 0)
						n.Must(err)
						if !bytes.Equal(got, n.Read(n.BackingPath(names[i]))) {
							t.Fatalf("wrong bytes in %s", names[i])
						}
						n.DropPages(file)
					}
				}
				n.Must(os.WriteFile(n.Path("result"), []byte("done"), 0o644))
			})
		})
	}
}

func TestNoOriginDescriptorIsHeldForAClosedFile(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := append(n.Dataset("large", 2, 5*MiB), n.Dataset("small", 20, KiB)...)
		n.Mount().Check(names...)
		n.Sh(n.Mnt, "ls -lR >/dev/null; echo a > log; echo b > model.pt; flock log true")
		server := fmt.Sprint(n.ServerPID())
		n.Eventually("the server holds no file of the origin", func() bool {
			return n.Sh(n.Root, `find -L /proc/$1/fd -maxdepth 1 -type f -printf '%D\n' 2>/dev/null | grep -cx "$2" || true`,
				server, fmt.Sprint(n.Stat(n.Origin).Dev)) == "0\n"
		})
	})
}
