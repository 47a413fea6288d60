package reads

import (
	"testing"

	"stagefs/test/node"
)

func TestMissesInADirectoryFetchItsOtherSmallFiles(t *testing.T) {
	eachReadPath(t, func(t *testing.T, n *node.Node, flags ...string) {
		names := shuffled(n.Dataset("images", 60, 8*KiB), 1)
		n.Dataset("elsewhere", 10, 8*KiB)
		n.Put("images/large.tar", 8*MiB)
		n.Mount(flags...).Check(names[:20]...)
		waitForQuiet(n)
		n.CheckWarm(names[20:]...)
		// The origin drops a file's pages at each open, so it sends one again if a miss and a guess meet.
		asked, sent := n.MountStatus().FetchedBytes, n.Network(nil)["read_bytes"]
		if asked != 60*8*KiB || sent > asked+4*8*KiB {
			t.Errorf("%d bytes were asked for and %d sent, and the directory's small files hold %d", asked, sent, 60*8*KiB)
		}
	})
}

func TestOneMissStartsNoDirectoryPrefetch(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("images", 60, 8*KiB)
		n.Mount().Check(names[0])
		waitForQuiet(n)
		if fetched := n.Network(nil)["read_bytes"]; fetched != 8*KiB {
			t.Errorf("%d bytes were fetched for one file of 8 KiB", fetched)
		}
	})
}

func TestDirectoryPrefetchTakesFreeRoomOnly(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		old, names := n.Dataset("old", 3, 2*MiB), n.Dataset("images", 200, 64*KiB)
		n.Mount("--cache-size=8M").Check(old...)
		n.Remount("--cache-size=8M") // Now a real miss could displace the old files at once.
		fetched := n.Fetched(func() {
			n.Check(names[:8]...)
			waitForQuiet(n)
		})
		if fetched > 2*MiB {
			t.Errorf("%d KiB were fetched with under 2 MiB of room", fetched/KiB)
		}
		n.CheckWarm(old...)
	})
}

func TestDirectoryPrefetchStopsWhenItsFilesGoUnread(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const count, size = 4000, 2 * KiB
		names := shuffled(n.Dataset("images", count, size), 1)
		n.Mount().Check(names[:10]...)
		waitForQuiet(n)
		if fetched := n.Network(nil)["read_bytes"] / size; fetched <= 10 || fetched > count/4 {
			t.Errorf("%d of %d files were fetched for a reader of ten", fetched, count)
		}
	})
}

func TestAPrefetchedFileIsStillCheckedAtItsOpen(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("images", 40, 8*KiB)
		n.Mount().Check(names[:20]...)
		waitForQuiet(n)
		n.Dataset("images", 40, 8*KiB)
		n.Check(names...)
	})
}
