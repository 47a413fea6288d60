package writes

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// MPI-IO has one rank create the file, and then all ranks open it.
func TestANewCheckpointMadeWithoutTruncationShowsOnOtherNodesAtOnce(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		other := n.Neighbour().Mount()
		for name, flags := range map[string]int{"plain.ckpt": 0, "exclusive.ckpt": os.O_EXCL} {
			first := n.Open(n.Path(name), os.O_RDWR|os.O_CREATE|flags)
			second := n.Open(other.Path(name), os.O_RDWR)
			mustWriteAt(n, first, []byte("AAAA"), 0)
			mustWriteAt(n, second, []byte("BBBB"), 4)
			n.Must(errors.Join(first.Close(), second.Close()))
			n.CheckHolds(n.BackingPath(name), "AAAABBBB")
		}
	})
}

func TestTwoMountsThatSaveHalvesOfOneCheckpointNeverPublishZeros(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		for where, other := range map[string]*node.Node{"node": n.Neighbour().Mount(), "mount": n.At("second").Mount()} {
			for _, gapClosesFirst := range []bool{false, true} {
				name := fmt.Sprintf("%s-%v.ckpt", where, gapClosesFirst)
				head, tail := create(n, name), create(other, name)
				mustWriteAt(n, head, []byte("AAAA"), 0)
				mustWriteAt(n, tail, []byte("BBBB"), 4)
				if !gapClosesFirst {
					n.Must(head.Close())
				}
				if tail.Close() == nil {
					t.Errorf("%s: the save with a gap succeeded", name)
				}
				if gapClosesFirst {
					n.Must(head.Close())
				}
				n.CheckHolds(n.BackingPath(name), "AAAA")
			}
		}
	})
}

func TestTwoNodesThatSaveInterleavedBlocksBothFail(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		ranks := []*os.File{create(n, checkpoint), create(n.Neighbour().Mount(), checkpoint)}
		for block := range 4 {
			mustWriteAt(n, ranks[block%2], []byte("data"), 4*block)
		}
		for rank, file := range ranks {
			if file.Close() == nil {
				t.Errorf("rank %d's close succeeded", rank)
			}
		}
		checkOnly(n, checkpoint)
		n.CheckHolds(n.BackingPath(checkpoint), "old")
	})
}

func TestASaveWithGapsSucceedsWhenNobodyElseSavesItsName(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		n.Write(create(n.Neighbour().Mount(), "other.pt"), "unrelated")
		file := create(n, checkpoint)
		mustWriteAt(n, file, []byte("end"), 2)
		n.Must(file.Close())
		n.CheckHolds(n.BackingPath(checkpoint), "\x00\x00end")
	})
}

func TestASaveThroughAMappingIsOnTheOriginWhenCloseReturns(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		n.Network(node.Net{"rtt_us": 1000})
		for round := range 6 {
			file, want := create(n, checkpoint), node.Random(256*KiB)
			n.Must(file.Truncate(int64(len(want))))
			shared := n.Map(file, unix.PROT_READ|unix.PROT_WRITE)
			copy(shared, want)
			if round%2 == 0 {
				n.Must(unix.Msync(shared, unix.MS_SYNC))
			}
			n.Must(unix.Munmap(shared))
			n.Must(file.Close())
			n.CheckHolds(n.BackingPath(checkpoint), string(want))
		}
	})
}
