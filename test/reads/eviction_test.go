package reads

import (
	"testing"

	"stagefs/test/node"
)

// The cache holds a little under 64 of these files.
const (
	sample    = 256 * KiB
	cacheSize = "--cache-size=16MiB"
)

func hitRatio(n *node.Node, names []string, seed int) float64 {
	n.T().Helper()
	return 1 - float64(fetchedBy(n, shuffled(names, seed)...))/float64(len(names)*sample)
}

func TestEpochsTwiceTheCacheHitNearlyHalfAndANewDatasetGetsIn(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		old, fresh := n.Dataset("old", 128, sample), n.Dataset("new", 48, sample)
		n.Mount(cacheSize)
		hitRatio(n, old, 0)
		for epoch := 1; epoch < 4; epoch++ {
			if hits := hitRatio(n, old, epoch); hits < 0.43 {
				t.Errorf("epoch %d hit %.2f; the ceiling is 0.5", epoch, hits)
			}
		}
		for pass := range 3 {
			hitRatio(n, fresh, pass)
		}
		if hits := hitRatio(n, fresh, 3); hits < 0.9 {
			t.Errorf("the fourth pass over a new dataset hit %.2f", hits)
		}
	})
}

func TestEpochsOfLargeShardsInAFixedOrderKeepHitting(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("train", 8, 5*MiB)
		n.Mount("--cache-size=22MiB").Check(names...)
		for epoch := 1; epoch < 4; epoch++ {
			if fetched := fetchedBy(n, names...); fetched > 22*MiB {
				t.Errorf("epoch %d fetched %d of 40 MiB, with 20 cached", epoch, fetched/MiB)
			}
		}
	})
}

func TestANewJobDisplacesAFinishedOneAtOnce(t *testing.T) {
	t.Parallel()
	for name, daemonStays := range map[string]bool{"new daemon": false, "same daemon": true} {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				old, fresh := n.Dataset("old", 60, sample), n.Dataset("new", 48, sample)
				if daemonStays {
					n.At("idle").Mount(cacheSize)
				}
				n.Mount(cacheSize).Check(old...)
				n.Check(old...)
				n.Unmount()
				n.Mount(cacheSize).Check(fresh...)
				if hits := hitRatio(n, fresh, 0); hits < 0.9 {
					t.Errorf("the second pass hit %.2f", hits)
				}
			})
		})
	}
}

func TestAOneOffScanLeavesTheWorkingSetAlone(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		hot, scan := n.Dataset("hot", 40, sample), n.Dataset("scan", 80, sample)
		n.Put("archive", 24*MiB)
		n.Mount(cacheSize).Check(hot...)
		n.Check(append(scan, "archive")...)
		n.CheckWarm(hot...)
	})
}

func TestAReadThatBypassesAFullCacheFetchesNothingTwice(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("resident", 3*MiB)
		n.Put("archive", 24*MiB)
		n.Mount("--cache-size=4MiB").Check("resident")
		if fetched := fetchedBy(n, "archive"); fetched > 24*MiB*11/10 {
			t.Errorf("%d KiB were fetched for 24 MiB", fetched/KiB)
		}
		if status := n.MountStatus(); status.BypassBytes < 20*MiB {
			t.Errorf("status counts %d bypassed bytes", status.BypassBytes)
		}
	})
}
