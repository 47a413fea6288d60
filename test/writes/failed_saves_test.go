package writes

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// saveAndEnd is a threaded program that writes "new" to args[0], leaves it open, and ends as args[1] says.
// With "sync" after that, it syncs first.
func saveAndEnd(args []string) error {
	fd, err := unix.Open(args[0], unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	if _, err := unix.Write(fd, []byte("new")); err != nil {
		return err
	}
	if slices.Contains(args[2:], "sync") {
		if err := unix.Fsync(fd); err != nil {
			return err
		}
	}
	switch args[1] {
	case "exit":
		return nil
	case "exit 3":
		os.Exit(3)
	case "handle TERM":
		received := make(chan os.Signal, 1)
		signal.Notify(received, unix.SIGTERM)
		err := unix.Kill(os.Getpid(), unix.SIGTERM)
		<-received
		return err
	}
	err = unix.Kill(os.Getpid(), unix.SignalNum(args[1]))
	time.Sleep(time.Minute)
	return err
}

// checkKept wants the old checkpoint everywhere, and a log line that names the file and the cause.
func checkKept(t *testing.T, n *node.Node, cause string) {
	t.Helper()
	n.Eventually("the mount shows the old file", func() bool { return n.Try("cat", n.Path(checkpoint)).Stdout == "old" })
	n.Eventually("the log names the file, "+cause+", and that the old file was kept", func() bool {
		return slices.ContainsFunc(strings.Split(strings.ToLower(n.Log()), "\n"), func(line string) bool {
			return strings.Contains(line, checkpoint) && strings.Contains(line, cause) && strings.Contains(line, "kept")
		})
	})
	if status := n.MountStatus(); status.SavesDiscarded == 0 || len(status.SaveErrors) == 0 {
		t.Errorf("status does not report the save: %+v", status)
	}
	checkOnly(n, checkpoint)
	n.CheckHolds(n.BackingPath(checkpoint), "old")
}

func TestAFailedWriteKeepsTheOldCheckpoint(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		errno unix.Errno
		late  int
		cause string
	}{"quota": {unix.EDQUOT, 0, "quota"}, "quota at close": {unix.EDQUOT, 1, "quota"}, "space": {unix.ENOSPC, 0, "space"}} {
		t.Run(name, func(t *testing.T) {
			withCheckpoint(t, func(t *testing.T, n *node.Node) {
				n.Network(node.Net{"write_errno": int(c.errno), "fail_at": MiB, "late": c.late})
				for _, name := range []string{checkpoint, "first.tar.gz"} {
					n.Fails("saving "+name, os.WriteFile(n.Path(name), make([]byte, 2*MiB), 0o644), c.errno)
				}
				n.CheckHolds(n.Path(checkpoint), "old")
				if n.Exists(n.Path("first.tar.gz")) {
					t.Error("the mount shows a save that failed")
				}
				checkKept(t, n, c.cause)
			})
		})
	}
}

func TestASaveStaysFailedWhenItsWriterIgnoresTheError(t *testing.T) {
	hideFrom := map[string]func(*os.File) error{
		"write": func(*os.File) error { return nil },
		"fsync": (*os.File).Sync,
		"a duplicate's close": func(file *os.File) error {
			duplicate, err := unix.Dup(int(file.Fd()))
			return errors.Join(err, unix.Close(duplicate))
		},
	}
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		for call, report := range hideFrom {
			late := 1
			if call == "write" {
				late = 0
			}
			file := create(n, checkpoint)
			n.Network(node.Net{"write_errno": int(unix.EDQUOT), "late": late})
			_, err := file.WriteString("lost")
			n.Fails(call, errors.Join(err, report(file)), unix.EDQUOT)
			n.Network(node.Net{"write_errno": 0})
			_, _ = file.WriteString("written")
			n.Fails("a truncation after a failed "+call, file.Truncate(0), unix.EDQUOT)
			n.Fails("close after a failed "+call, file.Close(), unix.EDQUOT)
		}
		checkKept(t, n, "quota")
	})
}

func TestAFailedWriteThroughAMappingKeepsTheOldCheckpoint(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		file := create(n, checkpoint)
		n.Must(file.Truncate(8192))
		shared := n.Map(file, unix.PROT_READ|unix.PROT_WRITE)
		n.Network(node.Net{"write_errno": int(unix.EDQUOT)})
		copy(shared, "lost")
		n.Must(unix.Munmap(shared))
		if file.Close() == nil {
			t.Error("close succeeded")
		}
		checkKept(t, n, "quota")
	})
}

func TestASaveIsMadeAgainAfterOneFailed(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		n.Network(node.Net{"write_errno": int(unix.EDQUOT)})
		n.Fails("the first save", os.WriteFile(n.Path(checkpoint), []byte("lost"), 0o644), unix.EDQUOT)
		n.Network(node.Net{"write_errno": 0})
		n.Must(os.WriteFile(n.Path(checkpoint), []byte("new"), 0o644))
		n.CheckHolds(n.BackingPath(checkpoint), "new")
		checkOnly(n, checkpoint)
	})
}

func TestAKilledWriterKeepsTheOldCheckpoint(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		for range 10 { // Any of the program's threads may be the one that closes its files.
			for _, name := range []string{"SIGKILL", "SIGTERM"} {
				n.Finish(n.Child("save", n.Path(checkpoint), name))
				n.CheckHolds(n.BackingPath(checkpoint), "old")
			}
		}
		checkKept(t, n, "killed")
	})
}

func TestAKilledSaveThatWasSyncedOrHadNoOldFileStaysUntilTheNextGoodOne(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		for range 3 {
			n.Finish(n.Child("save", n.Path(checkpoint), "SIGKILL", "sync"))
			n.Finish(n.Child("save", n.Path("first.pt"), "SIGKILL"))
		}
		n.Eventually("no temporary file is left", func() bool { return len(n.List(n.Backing)) == 3 })
		n.CheckLists(n.Mnt, ".first.pt.partial", ".model.pt.partial", checkpoint)
		n.CheckHolds(n.Path(checkpoint), "old")
		reported := strings.Join(n.MountStatus().SaveErrors, "\n")
		for _, partial := range []string{".first.pt.partial", ".model.pt.partial"} {
			n.CheckHolds(n.Path(partial), "new")
			if !strings.Contains(reported, partial) || !strings.Contains(n.Log(), partial) {
				t.Errorf("%s is not named in both the log and %q", partial, reported)
			}
		}
		n.Remount().Sh(n.Mnt, "printf whole | tee model.pt > first.pt")
		checkOnly(n, "first.pt", checkpoint)
	})
}

func TestAFailedSaveKeepsTheBytesThatWereSynced(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		for _, name := range []string{checkpoint, "first.pt"} {
			n.Network(node.Net{"write_errno": int(unix.EDQUOT), "fail_at": 6})
			file := create(n, name)
			n.Write(file, "synced")
			n.Must(file.Sync())
			_, err := file.WriteString("refused")
			n.Fails("a write to "+name, err, unix.EDQUOT)
			_ = file.Close() // The write has reported the failure.
		}
		checkOnly(n, ".model.pt.partial", "first.pt", checkpoint)
		n.CheckHolds(n.BackingPath(checkpoint), "old")
		n.CheckHolds(n.BackingPath(".model.pt.partial"), "synced")
		n.CheckHolds(n.BackingPath("first.pt"), "synced")
	})
}

func TestTheNextMountKeepsWhatACrashedNodeHadSyncedOrHadNoOldFileFor(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.PutBytes(checkpoint, []byte("old"))
		synced, first := create(n.Mount(), checkpoint), create(n, "first.pt")
		create(n, "empty.pt")
		n.Write(synced, "synced")
		n.Must(synced.Sync())
		n.Write(first, "only copy")
		n.KillAll(node.Processes())
		n.WaitForNoProcesses()
		n.Mount()
		checkOnly(n, ".first.pt.partial", ".model.pt.partial", checkpoint)
		n.CheckHolds(n.BackingPath(checkpoint), "old")
		n.CheckHolds(n.BackingPath(".model.pt.partial"), "synced")
		n.CheckHolds(n.BackingPath(".first.pt.partial"), "only copy")
		if log := n.Log(); !strings.Contains(log, ".first.pt.partial") || !strings.Contains(log, ".model.pt.partial") {
			t.Errorf("the log says:\n%s", log)
		}
	})
}

func TestASaveOnAnotherNodeTakesOverACrashedOnesTemporaryFile(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.PutBytes(checkpoint, []byte("old"))
		dead := create(n.Mount(), checkpoint)
		n.Write(dead, "a long half")
		n.KillAll(node.Processes())
		n.WaitForNoProcesses()
		_ = dead.Close() // Its mount is dead.
		live := create(n.Neighbour().Mount(), checkpoint)
		n.Write(live, "whole")
		n.CheckHolds(n.BackingPath(checkpoint), "old")
		n.Mount() // Its sweep cannot tell that the file has changed hands.
		n.Must(live.Close())
		n.CheckHolds(n.BackingPath(checkpoint), "whole")
		checkOnly(n, checkpoint)
	})
}

func TestAPlainUsersKilledWriterKeepsTheOldCheckpoint(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		user := n.As(node.User)
		user.Sh(n.Backing, "printf old > model.pt")
		user.Mount()
		for range 5 {
			user.Finish(user.Child("save", n.Path(checkpoint), "SIGKILL"))
		}
		user.Try("sh", "-c", `exec > "$0"; echo half; kill -SEGV $$`, n.Path(checkpoint))
		checkKept(t, user, "killed")
	})
}

func TestAKilledProgramBehindARedirectKeepsTheOldCheckpoint(t *testing.T) {
	withCheckpoint(t, func(t *testing.T, n *node.Node) {
		n.Need("bash")
		for _, shell := range []string{"sh", "bash"} {
			n.Exec(shell, "-c", `sh -c 'echo half; kill -KILL $$' > "$0"; true`, n.Path(checkpoint))
		}
		checkKept(t, n, "killed")
	})
}

func TestAKilledChildThatNeverWroteDoesNotSpoilASave(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		file := create(n, checkpoint)
		n.Write(file, "new")
		worker := n.Command("sh", "-c", "kill -KILL $$") // As a data loader's forked worker is ended.
		worker.ExtraFiles = []*os.File{file}
		n.Finish(worker)
		n.Must(file.Close())
		n.CheckHolds(n.BackingPath(checkpoint), "new")
	})
}

func TestAThreadedProgramThatExitsWithItsSaveOpenPublishesIt(t *testing.T) {
	withCheckpoint(t, func(_ *testing.T, n *node.Node) {
		for range 5 {
			for _, ending := range []string{"exit", "exit 3", "handle TERM"} {
				n.Must(os.WriteFile(n.Path(checkpoint), []byte("old"), 0o644))
				n.Finish(n.Child("save", n.Path(checkpoint), ending))
				waitUntilHolds(n, n.BackingPath(checkpoint), "new")
			}
		}
		checkOnly(n, checkpoint)
	})
}

func TestACrashedNodesTemporaryFileGoesAtItsNextMountAndALiveOneStays(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Must(os.WriteFile(n.BackingPath(checkpoint), []byte("old"), 0o644))
		n.Write(create(n.Mount(), checkpoint), "half")
		n.KillAll(node.Processes())
		n.WaitForNoProcesses()
		live := create(n.Neighbour().Mount(), "live.pt")
		n.Write(live, "whole")
		n.Mount().List(n.Mnt)
		n.Eventually("only the live save's temporary file is left", func() bool { return len(n.List(n.Backing)) == 2 })
		n.Must(live.Close())
		n.CheckHolds(n.Path(checkpoint), "old")
		n.CheckHolds(n.Path("live.pt"), "whole")
		checkOnly(n, "live.pt", checkpoint)
	})
}

func TestAListingMakesAPartialFileOfASaveThatIsADayOld(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Write(create(n.Neighbour().Mount(), checkpoint), "half")
		n.Sh(n.Backing, "touch -d '25 hours ago' .stagefs-*") // As cp -p does to a live save.
		n.Mount().CheckLists(n.Mnt)
		n.Unmount()
		if got := n.List(n.Backing); len(got) != 1 {
			t.Fatalf("the origin holds %q, not the live temporary file", got)
		}
		n.Network(node.Net{"skew_s": -25 * 3600})
		n.PutBytes(".stagefs-copy.tmp", []byte("stage-out's"))
		n.Mount().List(n.Mnt)
		n.Eventually("only the partial file is left", func() bool { return slices.Equal(n.List(n.Backing), []string{".model.pt.partial"}) })
		n.CheckHolds(n.BackingPath(".model.pt.partial"), "half")
	})
}

func TestAWriterThatIsKilledDuringItsSavesRenameLeavesTheNewFileAndNoError(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.StartOrigin(node.Net{"attr_ms": 600_000})
		n.Mount()
		writer := n.Command("dd", "bs=3", "status=none", "of="+n.Path(checkpoint))
		input, err := writer.StdinPipe()
		n.Must(err)
		n.Must(writer.Start())
		_, err = input.Write([]byte("new"))
		n.Must(err)
		waitUntilHolds(n, n.Path(checkpoint), "new")
		rename := n.Network(nil)["calls"] + 3 // A sync and a lookup come first.
		n.Network(node.Net{"hold_call": int(rename)})
		n.Must(input.Close())
		n.Eventually("the rename is held", func() bool { return n.Network(nil)["calls"] >= rename })
		n.Must(writer.Process.Kill())
		_ = writer.Wait() // It was killed.
		n.Network(node.Net{"hold_call": 0})
		checkOnly(n, checkpoint)
		n.CheckHolds(n.BackingPath(checkpoint), "new")
		if log := n.Log(); strings.Contains(log, "save failed") {
			t.Errorf("the log says:\n%s", log)
		}
	})
}
