package writes

import (
	"errors"
	"fmt"
	"io"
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

// eachPartner runs a test with a second program in the same mount, in another mount and on another node.
// Each gets one name whose file is longer than anything that the test writes, and one that has none.
func eachPartner(t *testing.T, body func(t *testing.T, n, other *node.Node, name string)) {
	node.Run(t, func(n *node.Node) {
		partners := map[string]*node.Node{"same": n.Mount(), "mount": n.At("second").Mount(), "node": n.Neighbour().Mount()}
		for where, other := range partners {
			n.PutBytes(where+"-old.ckpt", []byte("an old and longer file"))
			for _, name := range []string{where + "-old.ckpt", where + "-new.ckpt"} {
				t.Run(name, func(t *testing.T) {
					body(t, n.With(t), other.With(t), name)
					n.With(t).Must(os.Remove(n.Path(name)))
				})
			}
		}
		n.Eventually("nothing is left on the origin", func() bool { return len(n.List(n.Backing)) == 0 })
	})
}

func TestRanksThatEachTruncateOneCheckpointAndWriteTheirPartsLoseNone(t *testing.T) {
	eachPartner(t, func(_ *testing.T, n, other *node.Node, name string) {
		for firstToClose := range 2 {
			ranks := []*os.File{create(n, name), create(other, name)}
			for block := range 4 {
				mustWriteAt(n, ranks[block%2], fmt.Append(nil, block), block)
			}
			n.Must(ranks[firstToClose].Close())
			n.CheckHolds(n.BackingPath(name), "0123")
			mustWriteAt(n, ranks[1-firstToClose], []byte("4"), 4)
			n.Must(ranks[1-firstToClose].Close())
			n.CheckHolds(n.BackingPath(name), "01234")
		}
	})
}

func TestARankThatOpensASaveWithoutTruncationWritesToTheSameFile(t *testing.T) {
	eachPartner(t, func(_ *testing.T, n, other *node.Node, name string) {
		first := create(n, name)
		second := n.Open(other.Path(name), os.O_WRONLY|os.O_CREATE)
		mustWriteAt(n, first, []byte("AA"), 0)
		mustWriteAt(n, second, []byte("BB"), 2)
		n.Must(first.Close())
		mustWriteAt(n, second, []byte("CC"), 4)
		n.Must(second.Close())
		n.CheckHolds(n.BackingPath(name), "AABBCC")
	})
}

func TestASaveThatAnotherNodePublishedAndThenMovedOrRemovedDoesNotComeBack(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Origin = n.Backing // The simulated origin knows an open file only by its path.
		other := n.Neighbour()
		other.Origin = n.Backing
		n.Mount()
		other.Mount()
		for script, want := range map[string][]string{"mv model.pt moved": {"moved"}, "rm model.pt": nil} {
			n.Sh(n.Backing, "rm -f moved; printf old > model.pt")
			save := create(n, checkpoint)
			n.Write(save, "new")
			other.Sh(other.Mnt, ": >> model.pt; "+script)
			n.Must(save.Close())
			n.CheckLists(n.Backing, want...)
			n.CheckLists(n.Mnt, want...)
		}
	})
}

func TestAKilledSaveKeepsWhatAnotherNodeWroteToTheirNewFile(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		other := n.Neighbour().Mount()
		n.Mount().Try("sh", "-c", `exec 3> "$0" 4> "$1"; echo theirs >&4; kill -KILL $$`, n.Path(checkpoint), other.Path(checkpoint))
		other.Unmount()
		checkOnly(n, ".model.pt.partial")
		n.CheckHolds(n.BackingPath(".model.pt.partial"), "theirs\n")
	})
}

func TestASecondOpenJoinsASaveThatAnotherNodeHasPublished(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		other := n.Neighbour().Mount()
		first := create(n, checkpoint)
		n.Must(n.Open(other.Path(checkpoint), os.O_RDWR).Close())
		second := create(n, checkpoint)
		mustWriteAt(n, first, []byte("AA"), 0)
		mustWriteAt(n, second, []byte("BB"), 2)
		n.Must(errors.Join(second.Close(), first.Close()))
		n.CheckHolds(n.BackingPath(checkpoint), "AABB")
	})
}

func TestALockOnASaveFailsRatherThanUndoItsTruncation(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		outside := n.Open(n.BackingPath(checkpoint), os.O_WRONLY|os.O_APPEND)
		save := create(n, checkpoint)
		n.Write(outside, " and new")
		n.Fails("the lock", flock(save, unix.LOCK_EX), unix.EIO)
		n.CheckHolds(n.BackingPath(checkpoint), "old and new")
	})
}

func TestAnOpenAppenderGoesOnAfterItsFileIsEmptied(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		appender := n.Open(n.Path(checkpoint), os.O_WRONLY|os.O_APPEND)
		n.Must(create(n, checkpoint).Close())
		n.Write(appender, "new")
		n.Must(appender.Close())
		n.CheckHolds(n.BackingPath(checkpoint), "new")
	})
}

func TestAWriterWhoseFileAnotherNodesSaveReplacedGetsAnError(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		appender := n.Open(n.Neighbour().Mount().Path(checkpoint), os.O_WRONLY|os.O_APPEND)
		n.Must(os.WriteFile(n.Path(checkpoint), []byte("saved"), 0o644))
		_, err := appender.WriteString(" and lost")
		n.Fails("the appender", errors.Join(err, appender.Close()), unix.ESTALE)
		n.CheckHolds(n.BackingPath(checkpoint), "saved")
	})
}

func TestASaveIsMergedWithWhatAProgramOutsideStagefsWroteOrElseBothStay(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		outside := n.Open(n.BackingPath(checkpoint), os.O_WRONLY)
		save := create(n, checkpoint)
		n.Write(save, "AAAA")
		mustWriteAt(n, outside, []byte("BBBB"), 4)
		n.Must(save.Close())
		n.CheckHolds(n.Path(checkpoint), "AAAABBBB")

		save = create(n, checkpoint) // Now nothing shows which of the last bytes are old.
		n.Write(save, "CC")
		mustWriteAt(n, outside, []byte("DD"), 2)
		n.Fails("close", save.Close(), unix.EIO)
		checkOnly(n, ".model.pt.partial", checkpoint)
		n.CheckHolds(n.BackingPath(checkpoint), "AADDBBBB")
		n.CheckHolds(n.BackingPath(".model.pt.partial"), "CC")
	})
}

// lockers are the two ways to try for an exclusive lock that belongs to an open file.
var lockers = map[string]func(*os.File) error{
	"flock": func(file *os.File) error { return flock(file, unix.LOCK_EX|unix.LOCK_NB) },
	"fcntl": func(file *os.File) error { return fcntl(file, unix.F_OFD_SETLK, unix.F_WRLCK, 0, 0) },
}

func TestALockOnASaveExcludesEveryOtherWriter(t *testing.T) {
	for kind, lock := range lockers {
		t.Run(kind, func(t *testing.T) {
			eachPartner(t, func(_ *testing.T, n, other *node.Node, name string) {
				first, second := create(n, name), create(other, name)
				n.Write(first, "one")
				n.Must(lock(first))
				n.Write(first, " two")
				n.CheckHolds(n.BackingPath(name), "one two")
				n.Fails("the lock of a writer that opened before it", lock(second), unix.EAGAIN)
				third := create(other, name)
				n.Fails("the lock of a writer that opened after it", lock(third), unix.EAGAIN)
				n.Must(errors.Join(first.Close(), third.Close()))
				n.Eventually("the lock is free", func() bool { return lock(second) == nil })
				n.Write(second, "last")
				n.Must(second.Close())
				n.CheckHolds(n.BackingPath(name), "last")
			})
		})
	}
}

func TestASaveLeavesALockedFileLocked(t *testing.T) {
	for kind, lock := range lockers {
		t.Run(kind, func(t *testing.T) {
			eachPartner(t, func(t *testing.T, n, other *node.Node, name string) {
				holder := n.Open(other.Path(name), os.O_RDWR|os.O_CREATE)
				n.Must(lock(holder))
				n.Must(os.WriteFile(n.Path(name), []byte("new"), 0o644))
				n.CheckHolds(n.BackingPath(name), "new")
				rival := n.Open(n.Path(name), os.O_RDWR)
				n.Fails("a second lock", lock(rival), unix.EAGAIN)
				n.Must(lock(holder))
				if got, err := io.ReadAll(holder); string(got) != "new" {
					t.Errorf("the holder reads %q, %v", got, err)
				}
				n.Must(errors.Join(holder.Close(), rival.Close()))
			})
		})
	}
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
