package openfile_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/fstest"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

type bench struct{ *fstest.Bench }

func newBench(t *testing.T) bench { return bench{fstest.New(t, 0).Start()} }

func (b bench) reader(n *inode.Node) uint64 {
	b.Helper()
	reply, err := b.OpenReader(n)
	b.Must(err)
	return reply.Handle
}

func (b bench) writer(n *inode.Node) *openfile.Handle {
	b.Helper()
	r := b.Request(n)
	h := openfile.NewHandle(r, unix.O_RDWR)
	b.Lock.Do(func() { b.Files.AddLocked(h, n) })
	opened, err := b.Paths.OpenNode(r.Caller, n, unix.O_RDWR, origin.Mode{})
	b.Must(err)
	b.Attach(r, h, opened, func() {})
	return h
}

func (b bench) recheck(n *inode.Node) (current bool) {
	b.Helper()
	current, err := b.Files.Recheck(request.As(nil), n)
	b.Must(err)
	return current
}

func (b bench) wantState(n *inode.Node, want ...string) {
	b.Helper()
	if got := b.Files.State(n); !slices.Contains(want, got) {
		b.Fatalf("the file is %s, not %s", got, want)
	}
}

func (b bench) wantText(n *inode.Node, handle uint64, want string) {
	b.Helper()
	if got, err := b.Read(n, handle); got != want || err != nil {
		b.Fatalf("read %q and %v, not %q", got, err, want)
	}
}

func TestAReaderOfACachedFileFollowsAnAppend(t *testing.T) {
	b := newBench(t)
	b.Put("log", "one")
	n := b.Node("log", true)
	handle := b.reader(n)
	b.wantText(n, handle, "one")
	b.wantState(n, "cached")

	b.Put("log", "one two")
	if !b.recheck(n) {
		t.Fatal("the reader did not follow")
	}
	b.wantText(n, handle, "one two")
}

func TestAReaderOfACachedFileKeepsItsVersionAfterAnEditUntilItReadsAgain(t *testing.T) {
	b := newBench(t)
	b.Put("data", "old bytes")
	n := b.Node("data", true)
	handle := b.reader(n)
	b.wantText(n, handle, "old bytes")

	b.Put("data", "new bytes")
	if b.recheck(n) {
		t.Fatal("the reader followed an edit")
	}
	b.wantState(n, "edited")
	if forgotten := b.Kernel.ForgottenNames(); !slices.Contains(forgotten, "data") {
		t.Errorf("the kernel forgot %q, so the next open gets the old node", forgotten)
	}
	if got, _ := b.Read(n, handle); got == "new bytes" {
		t.Error("a read that goes on got the new version")
	}

	b.Lock.Do(func() { b.Files.AttrBeforeReadLocked(n, 0) })
	b.wantText(n, handle, "new bytes")
}

func TestAFileThatChangesWhileItIsYoungFollowsEveryChangeFromThenOn(t *testing.T) {
	b := newBench(t)
	b.Put("status", "1")
	n := b.Node("status", false)
	handle := b.reader(n)
	b.Put("status", "2")
	b.recheck(n)
	b.wantState(n, "live")

	b.Lock.Do(func() { b.Nodes.MarkSettled(n) })
	b.wantText(n, handle, "2")
	b.wantState(n, "rested")
	if _, err := b.OpenReader(n); !errors.Is(err, origin.ErrChanged) {
		t.Errorf("a new reader, who is promised one version, got %v on that node", err)
	}

	b.Put("status", "3")
	b.recheck(n)
	b.wantText(n, handle, "3")
}

func TestTheLastTryOfAnOpenGetsAFileThatReplacesItsNodeMeanwhile(t *testing.T) {
	b := newBench(t)
	b.Put("data", "old")
	n := b.Node("data", false)
	r := b.Request(n)
	b.Lock.Do(func() { b.Retries.ExpectLocked(r, n.Dentry()) })
	replace := sync.OnceFunc(func() {
		b.Put("next", "newer")
		b.Must(os.Rename(filepath.Join(b.Dir, "next"), filepath.Join(b.Dir, "data")))
		b.Lock.Do(func() { b.Nodes.Remove(n, n.Dentry()) })
	})
	reply, err := b.Files.OpenReader(r, unix.O_RDONLY, func(c request.Caller, n *inode.Node) (origin.Opened, error) {
		replace()
		return b.Paths.OpenNode(c, n, unix.O_RDONLY, origin.Mode{})
	})
	b.Must(err)
	b.wantText(n, reply.Handle, "newer")
}

func TestAWriteShowsToTheReadersOfACachedFile(t *testing.T) {
	b := newBench(t)
	b.Put("data", "old")
	n := b.Node("data", true)
	reader := b.reader(n)
	b.wantText(n, reader, "old")

	writer := b.writer(n)
	b.Must(b.Write(writer.ID(), "new"))
	b.wantState(n, "written")
	b.wantText(n, reader, "new")

	b.Close(writer.ID())
	b.wantState(n, "young")
	b.Close(reader)
	b.wantState(n, "closed")
	if held := b.Keeper.Count(); held > 0 {
		t.Errorf("the keeper still holds %d descriptors", held)
	}
}

func TestAPinnedFileStaysReadableAfterItsRemovalAndATakeover(t *testing.T) {
	b := newBench(t)
	b.Put("data", "bytes")
	n := b.Node("data", false)
	handle := b.reader(n)
	b.Files.PinSource(request.As(nil), n)
	b.Must(os.Remove(filepath.Join(b.Dir, "data")))

	next := bench{b.Successor().Start()}
	next.wantText(next.Nodes.Get(n.ID()), handle, "bytes")
}

func TestADiscardedSaveRefusesWritesAfterATakeoverToo(t *testing.T) {
	b := newBench(t)
	b.Put("model", "")
	n := b.Node("model", false)
	writer := b.writer(n)
	b.Lock.Do(func() { b.Files.DiscardLocked(n, syscall.EDQUOT) })
	if err := b.Write(writer.ID(), "x"); !errors.Is(err, syscall.EDQUOT) {
		t.Errorf("a write got %v", err)
	}
	if err := b.Successor().Start().Write(writer.ID(), "x"); !errors.Is(err, syscall.EDQUOT) {
		t.Errorf("after a takeover, a write got %v", err)
	}
}

func TestNeitherAWriteNorATruncationOverlapsTheMoveOfAFilesWriters(t *testing.T) {
	b := newBench(t)
	b.Put("model", "")
	n := b.Node("model", false)
	writer := b.writer(n)
	// A caller that is being killed gives up wherever it would have to wait.
	dying := request.As(nil)
	dying.Dying = func() bool { return true }

	endResize, err := b.Files.BeginResize(dying, n)
	b.Must(err)
	resume, err := b.Files.HoldWrites(dying, writer)
	resume()
	if !errors.Is(err, syscall.EINTR) {
		t.Errorf("the move began during a truncation: %v", err)
	}
	b.Lock.Do(endResize)

	resume, err = b.Files.HoldWrites(dying, writer)
	b.Must(err)
	if _, err := b.Files.BeginWrite(dying, writer.ID()); !errors.Is(err, syscall.EINTR) {
		t.Errorf("a write began during the move: %v", err)
	}
	if _, err := b.Files.BeginResize(dying, n); !errors.Is(err, syscall.EINTR) {
		t.Errorf("a truncation began during the move: %v", err)
	}
	resume()
	b.Must(b.Write(writer.ID(), "x"))
}

func TestAFailedWriteIsRememberedUntilTheFileIsEmptied(t *testing.T) {
	b := newBench(t)
	b.Put("part", "x")
	n := b.Node("part", false)
	b.Lock.Do(func() {
		b.Files.WriteFailedLocked(n, syscall.ENOSPC)
		b.Files.TruncatedLocked(n, 1)
		if err := b.Files.WriteErrorLocked(n); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("the file's error is %v", err)
		}
		b.Files.TruncatedLocked(n, 0)
		if err := b.Files.WriteErrorLocked(n); err != nil {
			t.Errorf("the emptied file's error is %v", err)
		}
	})
}
