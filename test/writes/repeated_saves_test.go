package writes

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestEachOfManySavesInARowIsAtomic(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		for round, previous := 0, "old"; round < 100 && !t.Failed(); round++ {
			file := create(n, checkpoint)
			n.Write(file, fmt.Sprint(round))
			n.CheckHolds(n.BackingPath(checkpoint), previous)
			n.Must(file.Close())
			previous = fmt.Sprint(round)
		}
	})
}

func TestASaveIsAtomicWhileAChildStillHoldsThePreviousOne(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		first := create(n, checkpoint)
		n.Write(first, "first")
		worker := n.Command("sleep", "1000") // As a data loader's worker that was forked during the save.
		worker.ExtraFiles = []*os.File{first}
		n.Must(worker.Start())
		n.Must(first.Close())
		n.CheckHolds(n.BackingPath(checkpoint), "first")
		second := create(n, checkpoint)
		n.Write(second, "second")
		n.CheckHolds(n.BackingPath(checkpoint), "first")
		n.Must(second.Close())
		n.CheckHolds(n.BackingPath(checkpoint), "second")
	})
}

func TestRanksThatSaveOneNameAtOnceLeaveAWholeFile(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		data := node.Random(30 * KiB)
		for round := range 40 {
			if round%4 == 3 { // Then they race to create it.
				n.Must(os.Remove(n.Path(checkpoint)))
			}
			n.Together(4, func(int) error { return os.WriteFile(n.Path(checkpoint), data, 0o644) })
			n.CheckHolds(n.Path(checkpoint), string(data))
		}
		checkOnly(n, checkpoint)
		n.CheckHolds(n.BackingPath(checkpoint), string(data))
	})
}

func TestRanksOnTwoNodesThatSaveOneNameAtOnceAllSucceed(t *testing.T) {
	eachTTL(t, func(_ *testing.T, n *node.Node, ttl string) {
		nodes, data := []*node.Node{n, n.Neighbour()}, node.Random(30*KiB)
		for _, each := range nodes {
			each.Origin = n.Backing // The simulated origin's own server loses such races.
			each.Mount(ttl)
		}
		for round := range 60 {
			name := fmt.Sprint(round/2, ".pt")
			n.Together(6, func(rank int) error { return os.WriteFile(nodes[rank%2].Path(name), data, 0o644) })
			n.Eventually("the file is whole", func() bool {
				got, _ := os.ReadFile(n.BackingPath(name))
				return bytes.Equal(got, data)
			})
		}
	})
}

func TestAnExclusiveCreateOfACheckpointTakesTheNameAtOnce(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		const exclusive = os.O_WRONLY | os.O_CREATE | os.O_EXCL | os.O_TRUNC
		other := n.Neighbour().Mount()
		file := n.Open(n.Path("once.pt"), exclusive)
		for _, path := range []string{n.Path(checkpoint), n.Path("once.pt"), other.Path("once.pt")} {
			_, err := os.OpenFile(path, exclusive, 0o644)
			n.Fails("O_EXCL on "+path, err, unix.EEXIST)
		}
		n.Write(file, "mine")
		n.Must(file.Close())
		checkOnly(n, checkpoint, "once.pt")
		n.CheckHolds(n.BackingPath("once.pt"), "mine")
	})
}

// Python's NamedTemporaryFile(suffix=".pt") does this, with torch.save given its name.
func TestASaveByNameReachesTheDescriptorThatCreatedTheFile(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		temporary := n.Open(n.Path("tmp1234.pt"), os.O_RDWR|os.O_CREATE|os.O_EXCL)
		n.Must(os.WriteFile(n.Path("tmp1234.pt"), []byte("saved"), 0o644))
		if got, err := io.ReadAll(temporary); string(got) != "saved" {
			t.Errorf("the first descriptor reads %q, %v", got, err)
		}
		n.Must(os.Rename(n.Path("tmp1234.pt"), n.Path(checkpoint)))
		n.Must(temporary.Close())
		checkOnly(n, checkpoint)
		n.CheckHolds(n.BackingPath(checkpoint), "saved")
	})
}
