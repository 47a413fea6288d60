package metadata_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"stagefs/fs/internal/fstest"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/metadata"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

type bench struct {
	*fstest.Bench
	store *metadata.Store
}

func newBench(t *testing.T, ttl time.Duration, peers metadata.Peers) bench {
	b := fstest.New(t, ttl).Start()
	return bench{b, metadata.New(metadata.Config{
		Lock: b.Lock, Waiter: b.Waiter, Nodes: b.Nodes, Paths: b.Paths, Invalidate: b.Invalidate, Origin: b.Origin,
		Files: b.Files, Peers: peers, IsStale: b.Counts.IsStale,
		Show: func(request.Caller, *inode.Node, *inode.Lister) {},
	})}
}

// size looks a name up. It is -1 for one that is missing.
func (b bench) size(name string) int64 {
	b.Helper()
	size := int64(-1)
	_, err := b.store.Lookup(request.As(nil), b.At(name), func(n *inode.Node, _ bool) {
		if n != nil {
			size = n.Attr().Size
		}
	})
	if !errors.Is(err, syscall.ENOENT) {
		b.Must(err)
	}
	return size
}

func TestALookupSeesAnotherNodesChangesOnlyPastTheTTL(t *testing.T) {
	for ttl, want := range map[time.Duration][2]int64{0: {2, 3}, time.Hour: {1, -1}} {
		b := newBench(t, ttl, fstest.NoPeers{})
		b.Put("changed", "x")
		b.size("changed")
		b.size("made")
		b.Put("changed", "xx")
		b.Put("made", "xxx")
		if got := [2]int64{b.size("changed"), b.size("made")}; got != want {
			t.Errorf("at a TTL of %v the sizes are %d, not %d", ttl, got, want)
		}
	}
}

func TestAFreshListingAnswersForMissingNamesUntilTheyAreDistrusted(t *testing.T) {
	b := newBench(t, time.Hour, fstest.NoPeers{})
	b.Put("listed", "x")
	listing, err := b.store.List(request.As(nil), b.Nodes.Root())
	b.Must(err)
	if _, found := listing.Find("listed"); !found {
		t.Error("the listing lacks a file")
	}
	b.Put("late", "x")
	b.Put(".hidden", "x")
	if b.size("late") != -1 {
		t.Error("the origin was asked for a name that the listing rules out")
	}
	if b.size(".hidden") != 1 {
		t.Error("a name that an origin need not list was taken to be missing")
	}
	b.Invalidate.MissingNames()
	if b.size("late") != 1 {
		t.Error("the name is still missing")
	}
}

func TestARemovedFilesNodeIsGivenUp(t *testing.T) {
	b := newBench(t, 0, fstest.NoPeers{})
	b.Put("gone", "x")
	n := b.Node("gone", true)
	b.Must(os.Remove(filepath.Join(b.Dir, "gone")))
	if err := b.store.Refresh(request.As(nil), n); !errors.Is(err, origin.ErrChanged) {
		t.Errorf("a stat got %v", err)
	}
	if forgotten := b.Kernel.ForgottenNames(); !slices.Contains(forgotten, "gone") {
		t.Errorf("the kernel forgot %q", forgotten)
	}
}

// knowsEverything says that every name is a file of 7 bytes.
type knowsEverything struct{ fstest.NoPeers }

func (knowsEverything) LookUp(request.Caller, inode.Dentry) (metadata.Found, bool) {
	return metadata.Found{Attr: origin.Attr{Mode: syscall.S_IFREG, Ino: 9, Nlink: 1, Size: 7}}, true
}

func TestPeersAreAskedBeforeTheOrigin(t *testing.T) {
	b := newBench(t, time.Hour, knowsEverything{})
	b.Put("shared", "x")
	if got := b.size("shared"); got != 7 {
		t.Errorf("the size is %d, not the peer's", got)
	}
}

func TestAQuestionIsOnItsWayOnlyOnce(t *testing.T) {
	b := newBench(t, time.Hour, fstest.NoPeers{})
	_, firstDone := b.store.BeginFetch(request.As(nil), b.At("name"))
	// A waiter asks whether its caller is dying, which is when the first is let finish.
	second := request.As(nil)
	second.Dying = func() bool {
		firstDone()
		return false
	}
	waited, done := b.store.BeginFetch(second, b.At("name"))
	defer done()
	if !waited {
		t.Error("the second caller did not wait for the first")
	}
}

func TestResolvingAPathNeitherLeavesTheMountNorFollowsALink(t *testing.T) {
	b := newBench(t, time.Hour, fstest.NoPeers{})
	b.Put("file", "x")
	b.Must(os.Symlink(".", filepath.Join(b.Dir, "link")))
	for path, want := range map[string]error{"./file": nil, "../file": syscall.EINVAL, "link/file": syscall.ENOTDIR} {
		if _, err := b.store.Resolve(request.As(nil), path); !errors.Is(err, want) {
			t.Errorf("%s gives %v, not %v", path, err, want)
		}
	}
}
