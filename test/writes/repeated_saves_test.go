package writes

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestEachOfManySavesInARowIsAtomic(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		for round, previous := 0, "old"; round < 100 && !t.Failed(); round++ {
			file := create(n, checkpoint)
			write(n, file, fmt.Sprint(round))
			checkHolds(n, backing(n, checkpoint), previous)
			n.Must(file.Close())
			previous = fmt.Sprint(round)
		}
	})
}

func TestASaveIsAtomicWhileAChildStillHoldsThePreviousOne(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		first := create(n, checkpoint)
		write(n, first, "first")
		worker := n.Command("sleep", "1000") // As a data loader's worker that was forked during the save.
		worker.ExtraFiles = []*os.File{first}
		n.Must(worker.Start())
		n.Must(first.Close())
		checkHolds(n, backing(n, checkpoint), "first")
		second := create(n, checkpoint)
		write(n, second, "second")
		checkHolds(n, backing(n, checkpoint), "first")
		n.Must(second.Close())
		checkHolds(n, backing(n, checkpoint), "second")
	})
}

func TestOfTwoNodesSavesTheLastToCloseWinsWhole(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		here, there := create(n, checkpoint), create(n.Neighbour().Mount(), checkpoint)
		write(n, here, "from here")
		write(n, there, "from over there")
		n.Must(there.Close())
		checkHolds(n, backing(n, checkpoint), "from over there")
		n.Must(here.Close())
		checkHolds(n, backing(n, checkpoint), "from here")
		checkOnly(n, checkpoint)
	})
}

func TestRanksThatSaveOneNameAtOnceLeaveAWholeFile(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		data := node.Random(300 * KiB)
		for range 5 {
			n.Together(4, func(int) error { return os.WriteFile(n.Path(checkpoint), data, 0o644) })
			checkHolds(n, n.Path(checkpoint), data)
		}
		checkOnly(n, checkpoint)
		checkHolds(n, backing(n, checkpoint), data)
	})
}

func TestAnExclusiveSaveLosesAtCloseToAFileMadeMeanwhile(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		const exclusive = os.O_WRONLY | os.O_CREATE | os.O_EXCL
		file := n.Open(n.Path("once.pt"), exclusive)
		for _, name := range []string{checkpoint, "once.pt"} {
			_, err := os.OpenFile(n.Path(name), exclusive, 0o644)
			n.Fails("O_EXCL on "+name, err, unix.EEXIST)
		}
		write(n, file, "mine")
		n.PutBytes("once.pt", []byte("theirs"))
		n.Fails("close", file.Close(), unix.EEXIST)
		checkOnly(n, checkpoint, "once.pt")
		checkHolds(n, backing(n, "once.pt"), "theirs")
	})
}
