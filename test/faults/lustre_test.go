package faults

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/test/node"
)

func TestAFileOnADeactivatedTargetIsAnErrorAndNoOutage(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("ost1-lost", 2*node.MiB)
		n.Put("healthy", 2*node.MiB)
		n.Mount().Network(node.Net{"target_errno": int(unix.ESHUTDOWN)})
		_, err := os.ReadFile(n.Path("ost1-lost"))
		n.Fails("reading the file", err, unix.ESHUTDOWN)
		n.Check("healthy")
		if status := n.MountStatus(); status.Outages != 0 || status.OriginState != control.OriginUp {
			t.Errorf("the origin is %s, after %d outages", status.OriginState, status.Outages)
		}
	})
}

func TestATargetThatIsAwayIsOneOutageThatLeavesOtherFilesFresh(t *testing.T) {
	for name, away := range map[string]node.Net{"hung": {"target_stall": 1}, "ETIMEDOUT": {"target_errno": int(unix.ETIMEDOUT)}} {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				var cold []string
				for i := range 150 { // More than the origin has workers.
					cold = append(cold, fmt.Sprintf("d%d/ost1-cold", i))
					n.Put(cold[i], 100)
				}
				n.Put("ost1-warm", 100)
				n.Put("healthy", 100)
				n.Mount(shortTTL).Warm("ost1-warm", "healthy")
				n.Network(away)
				var readers []*call
				for _, name := range cold {
					readers = append(readers, begin(n, func() error { return n.Verify(name) }))
				}
				n.Check("ost1-warm")
				awaitOrigin(n, control.OriginDown)
				n.Put("healthy", 200)
				n.Check("healthy", "ost1-warm")

				n.Network(node.Net{"target_stall": 0, "target_errno": 0})
				for _, reader := range readers {
					<-reader.done
					n.Must(reader.err)
				}
				awaitOrigin(n, control.OriginUp)
				if outages := n.MountStatus().Outages; outages != 1 {
					t.Errorf("%d outages are counted", outages)
				}
			})
		})
	}
}

func TestAnOutageIsFoundWhateverStatfsSays(t *testing.T) {
	kinds := []outage{
		{"it succeeds", node.Net{"stall": 1, "lazy_statfs": 1}},
		{"it fails at once", node.Net{"stall": 1, "statfs_errno": int(unix.EAGAIN)}},
	}
	inEachOutage(t, kinds, func(t *testing.T, n *node.Node, away node.Net) {
		names := n.Dataset("train", 20, 100)
		n.Mount(shortTTL).Warm(names...)
		n.Network(away)
		n.Check(names...)
		awaitOrigin(n, control.OriginDown)
		n.Network(node.Net{"statfs_errno": 0})
		endOutage(n)
		if outages := n.MountStatus().Outages; outages != 1 {
			t.Errorf("%d outages are counted", outages)
		}
	})
}

func TestNeighboursThatAreOnTapeAreNotRecalled(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const size = 64 * node.KiB
		names := n.Dataset("d", 40, size)
		for _, released := range names[10:39] {
			n.Must(errors.Join(os.Truncate(n.BackingPath(released), 0), os.Truncate(n.BackingPath(released), size)))
		}
		n.Touched()
		n.Mount("--ttl=1h").Check(names[:10]...)
		n.Eventually("the prefetch has reached the last file", func() bool { return n.StatusOf(n.Path(names[39])).Path.CachedFiles == 1 })
		if fetched := n.MountStatus().FetchedBytes; fetched != 11*size {
			t.Errorf("%d files were fetched, and 11 are on disk", fetched/size)
		}
	})
}

func TestASaveKeepsTheOldFilesLayout(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const stored, layout = "user.lustre.lov", "eight stripes"
		n.Put("model.pt", 100)
		n.Must(unix.Setxattr(n.BackingPath("model.pt"), stored, []byte(layout), 0))
		old := n.Stat(n.BackingPath("model.pt")).Ino
		n.Mount().Must(os.WriteFile(n.Path("model.pt"), []byte("new"), 0o644))
		n.CheckHolds(n.BackingPath("model.pt"), "new")
		got := make([]byte, 100)
		size, err := unix.Getxattr(n.BackingPath("model.pt"), stored, got)
		n.Must(err)
		if string(got[:size]) != layout || n.Stat(n.BackingPath("model.pt")).Ino == old {
			t.Errorf("the file has the layout %q, or was written in place", got[:size])
		}
	})
}
