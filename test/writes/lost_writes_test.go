package writes

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// checkLossIsReported wants a lost write to the file in the status and in the log.
func checkLossIsReported(n *node.Node, name string) {
	n.T().Helper()
	n.Eventually("status and the log name "+name, func() bool {
		status := n.MountStatus()
		named := strings.Contains(strings.Join(status.WriteErrors, "\n"), name)
		return status.LostWrites > 0 && named && strings.Contains(n.Log(), name)
	})
}

func TestAnErrorThatComesOnlyAtCloseIsLoggedAndCounted(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Mount().Network(node.Net{"write_errno": int(unix.EDQUOT), "late": 1})
		n.Fails("close", os.WriteFile(n.Path("results.csv"), []byte("lost"), 0o644), unix.EDQUOT)
		checkLossIsReported(n, "results.csv")
	})
}

func TestAMappedWriteThatTheOriginRefusedNeverReadsBackAsZeros(t *testing.T) {
	node.RunRoomyAndFull(t, func(t *testing.T, n *node.Node) {
		file := create(n.Mount(), "array.npy")
		n.Must(file.Truncate(MiB))
		array := n.Map(file, unix.PROT_READ|unix.PROT_WRITE)
		n.Network(node.Net{"write_errno": int(unix.ENOSPC), "fail_at": MiB / 2})
		want := strings.Repeat("x", MiB)
		copy(array, want)
		n.Must(unix.Munmap(array))
		_ = file.Close() // NumPy has closed its descriptor long before.

		reader := n.Open(n.Path("array.npy"), os.O_RDONLY)
		n.DropPages(reader)
		got := make([]byte, MiB)
		if _, err := reader.ReadAt(got, 0); err == nil && string(got) != want {
			t.Error("the file reads back with wrong bytes and no error")
		}
		checkLossIsReported(n, "array.npy")
	})
}

// An old NFS client reports a failed background write from the next write, and then forgets it.
func TestAWriteThatReportsAnEarlierWritesErrorIsNotRetried(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		for _, name := range []string{"results.csv", checkpoint} {
			file := create(n, name)
			n.Network(node.Net{"drop_write": 1})
			n.Write(file, "lost")
			_, err := file.WriteString("next")
			n.Fails("the next write to "+name, err, unix.EIO)
			if err := file.Close(); err == nil && name == checkpoint {
				t.Error("the save's close succeeded")
			}
		}
		checkOnly(n, checkpoint, "results.csv")
		n.CheckHolds(n.BackingPath(checkpoint), "old")
	})
}

// safetensors writes a temporary name, renames it while it is still open, and ignores the close.
func TestARenameNeverPublishesAFileWhoseWriteFailed(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		for _, c := range []struct {
			name   string
			late   int
			closed bool
		}{{"open", 0, false}, {"closed", 0, true}, {"late-open", 1, false}, {"late-closed", 1, true}} {
			n.Network(node.Net{"write_errno": int(unix.EDQUOT), "fail_at": 64 * KiB, "late": c.late})
			file := n.Open(n.Path(c.name), os.O_RDWR|os.O_CREATE|os.O_EXCL)
			n.Must(file.Truncate(MiB))
			_, _ = file.Write(node.Random(MiB))
			if c.closed {
				_ = file.Close()
				n.Eventually("the file is released", func() bool { return n.MountStatus().OpenFiles == 0 })
			}
			n.Fails("renaming "+c.name, os.Rename(n.Path(c.name), n.Path(checkpoint)), unix.EDQUOT)
			_ = file.Close()
			n.Must(os.Remove(n.Path(c.name)))
			n.CheckHolds(n.BackingPath(checkpoint), "old")
		}
		if status := n.MountStatus(); status.LostWrites == 0 {
			t.Errorf("status reports no lost write: %+v", status)
		}
	})
}

func TestARenameOntoACheckpointFirstSyncsItsSource(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		file := create(n, "next.tmp")
		n.Write(file, "new")
		if syncs := n.Cost("fsync", func() { n.Must(os.Rename(n.Path("next.tmp"), n.Path(checkpoint))) }); syncs == 0 {
			t.Error("the rename sent no fsync")
		}
		n.CheckHolds(n.BackingPath(checkpoint), "new")
		n.Must(file.Close())
	})
}

func TestAFailedAppendLeavesTheEarlierRecords(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		for late, name := range []string{"early.ckpt", "late.ckpt"} {
			n.Network(node.Net{"write_errno": int(unix.EDQUOT), "fail_at": 4, "late": late})
			file := n.Open(n.Path(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
			n.Write(file, "fits")
			_, err := file.WriteString("does not")
			n.Fails("writing "+name, errors.Join(err, file.Close()), unix.EDQUOT)
			n.CheckHolds(n.Path(name), "fits")
		}
		checkOnly(n, "early.ckpt", "late.ckpt", checkpoint)
	})
}

// GlusterFS reports a lost write once, as ENOTCONN, and the same call then succeeds.
func TestAWriteThatIsLostInAnOutageIsAnErrorOfTheCallThatHearsOfIt(t *testing.T) {
	nextWrite := func(file *os.File) error {
		_, err := file.WriteString("next")
		return err
	}
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		for call, report := range map[string]func(*os.File) error{"fsync": (*os.File).Sync, "close": (*os.File).Close, "write": nextWrite} {
			for _, name := range []string{"result", checkpoint} {
				file := create(n, name)
				n.Network(node.Net{"write_errno": int(unix.ENOTCONN), "late": 1})
				n.Write(file, "lost")
				if call == "write" {
					n.Network(node.Net{"late": 0})
				}
				n.Fails(call+" of "+name, report(file), unix.ENOTCONN)
				_ = file.Close()
				n.Network(node.Net{"write_errno": 0})
			}
			n.CheckHolds(n.BackingPath(checkpoint), "old")
		}
	})
}

func TestARenameOntoACheckpointFailsIfItsSourceCannotBeOpenedToBeSynced(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.PutBytes(checkpoint, []byte("old"))
		n.Mount()
		n.Must(os.WriteFile(n.Path("next.tmp"), []byte("new"), 0o644))
		n.Eventually("the file is released", func() bool { return n.MountStatus().OpenFiles == 0 })
		n.Network(node.Net{"open_errno": int(unix.ENOMEM)})
		n.Fails("the rename", os.Rename(n.Path("next.tmp"), n.Path(checkpoint)), unix.ENOMEM)
		n.CheckHolds(n.BackingPath(checkpoint), "old")
		n.Network(node.Net{"open_errno": 0})
		n.Must(os.Rename(n.Path("next.tmp"), n.Path(checkpoint)))
		n.CheckHolds(n.BackingPath(checkpoint), "new")
	})
}
