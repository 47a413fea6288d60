package writes

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/publish"
	"stagefs/test/node"
)

// A lock has a save copied into the old file. The test stands in for the mount that shares the
// temporary file, and publishes it while each of that copy's calls to the origin is held in turn.
func TestASaveThatAnotherNodePublishesDuringItsCopyLosesNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Mount()
		for call, held := int64(1), true; held; call++ {
			name := fmt.Sprint("at-call-", call, ".pt")
			n.PutBytes(name, []byte("an old and longer file"))
			save := create(n, name)
			n.Write(save, "new")

			number := n.Network(nil)["calls"] + call
			n.Network(node.Net{"hold_call": int(number)})
			locked := make(chan error, 1)
			go func() { locked <- flock(save, unix.LOCK_EX) }()
			n.Eventually("the lock is held up or done", func() bool {
				held = n.Network(nil)["calls"] >= number
				return held || len(locked) > 0
			})
			err := os.Rename(n.BackingPath(publish.SaveName(name)), n.BackingPath(name))
			if !errors.Is(err, os.ErrNotExist) {
				n.Must(err)
			}
			n.Network(node.Net{"hold_call": 0})

			n.Must(<-locked)
			n.Write(save, " and more")
			n.Must(save.Close())
			n.CheckHolds(n.BackingPath(name), "new and more")
		}
	})
}

func TestARanksCloseDoesNotFailASaveThatAnotherRankIsWritingAnew(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		outside := n.Open(n.BackingPath(checkpoint), os.O_WRONLY)
		first := create(n, checkpoint)
		n.Write(first, "whole")
		second := create(n, checkpoint)
		n.Write(outside, "whole")
		n.Must(first.Close())
		n.Write(second, "whole")
		n.Must(second.Close())
		checkOnly(n, checkpoint)
		n.CheckHolds(n.BackingPath(checkpoint), "whole")
	})
}

func TestTheLastOfASavesWritersHearsOfItsConflict(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		outside := n.Open(n.BackingPath(checkpoint), os.O_WRONLY)
		first, second := create(n, checkpoint), create(n, checkpoint)
		n.Write(first, "A")
		n.Write(outside, "theirs")
		n.Must(first.Close())
		n.Fails("the last close", second.Close(), unix.EIO)
		checkOnly(n, ".model.pt.partial", checkpoint)
		n.CheckHolds(n.BackingPath(checkpoint), "theirs")
		n.CheckHolds(n.BackingPath(".model.pt.partial"), "A")
	})
}

func TestARankThatTruncatesAnOvertakenSaveDoesNotFailItsWriter(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Origin = n.Backing // The simulated origin knows an open file only by its path.
		other := n.Neighbour().Mount()
		first := create(n.Mount(), checkpoint)
		for range 2 { // The first publishes the shared file, and the second replaces it.
			n.Must(os.WriteFile(other.Path(checkpoint), []byte("whole"), 0o644))
		}
		second := create(n, checkpoint)
		for _, rank := range []*os.File{first, second} {
			n.Write(rank, "whole")
			n.Must(rank.Close())
		}
		checkOnly(n, checkpoint)
		n.CheckHolds(n.BackingPath(checkpoint), "whole")
	})
}

// Every rank opens the checkpoint, and only the first writes it.
func TestARankThatOnlyEmptiesANewFileLeavesItToItsWriterOnAnotherNode(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		other := n.Neighbour().Mount()
		writer := create(n.Mount(), checkpoint)
		n.Must(writer.Sync()) // From now on it is written in place.
		n.Must(create(other, checkpoint).Close())
		n.Write(writer, "whole")
		n.Must(writer.Close())
		n.CheckHolds(n.BackingPath(checkpoint), "whole")
	})
}
