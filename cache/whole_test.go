package cache

import (
	"os"
	"testing"

	"stagefs/cache/internal/store"
)

func isOffered(r *Reader) bool { return r.Whole(func(int) bool { return true }) }

// eachPassthroughSize gives a daemon and a client's reader, for a copy that one check in the
// background covers, and for a larger one.
func eachPassthroughSize(t *testing.T, test func(t *testing.T, d *daemon, r *Reader, source *memory)) {
	for name, size := range map[string]int{"small": store.PassthroughSize, "large": checkAtLeast*ChunkSize + 1} {
		t.Run(name, func(t *testing.T) {
			d, source := startDaemon(t, 128<<20), newSource(1, size)
			r := d.connect("a").Open("/o/file", source.version(), source)
			defer r.Close()
			test(t, d, r, source)
		})
	}
}

func awaitDropUnoffered(t *testing.T, r *Reader) {
	t.Helper()
	eventually(t, "the copy is dropped", func() bool {
		if isOffered(r) {
			t.Fatal("it was offered")
		}
		return !r.Complete()
	})
}

func TestACopyThatWasChangedWhilePartialIsNeverOfferedForPassthrough(t *testing.T) {
	eachPassthroughSize(t, func(t *testing.T, _ *daemon, r *Reader, source *memory) {
		readChunks(t, r, source, 2)
		spoil(t, cacheFileOf(r), 2)
		mustFill(t, r)
		awaitDropUnoffered(t, r)
	})
}

func TestACopyThatWasChangedAfterItWasOfferedIsNotOfferedAgain(t *testing.T) {
	eachPassthroughSize(t, func(t *testing.T, _ *daemon, r *Reader, _ *memory) {
		mustFill(t, r)
		if !isOffered(r) {
			t.Error("a copy that was just written was not offered")
		}
		spoil(t, cacheFileOf(r), 3)
		awaitDropUnoffered(t, r)
	})
}

func TestASoundCopyIsOfferedForPassthroughEvenAfterItsCtimeHasMoved(t *testing.T) {
	eachPassthroughSize(t, func(t *testing.T, _ *daemon, r *Reader, source *memory) {
		mustFill(t, r)
		must(t, os.Chmod(cacheFileOf(r), 0o600))
		eventually(t, "it is offered again", func() bool { return isOffered(r) })
		if fetched := source.fetched.Load(); fetched != int64(len(source.data)) {
			t.Errorf("fetched %d bytes", fetched)
		}
	})
}

func TestACopyIsOfferedToEveryClientOfItsDaemonAndCheckedAgainUnderTheNext(t *testing.T) {
	eachPassthroughSize(t, func(t *testing.T, d *daemon, writer *Reader, source *memory) {
		offeredTo := func(s *server) bool {
			r := s.Open("/o/file", source.version(), source)
			defer r.Close()
			return isOffered(r)
		}
		mustFill(t, writer)
		writer.Close()
		writer.cache.link.Sync()
		if !offeredTo(d.connect("other")) {
			t.Error("what one client wrote was not offered to another")
		}

		d.stop()
		d.start()
		fresh := d.connect("fresh")
		if offeredTo(fresh) {
			t.Error("a new daemon's client was offered an unchecked copy")
		}
		eventually(t, "brief opens have had it checked", func() bool { return offeredTo(fresh) })

		d.stop()
		d.start()
		fresh.awaitLedger(t)
		if offeredTo(fresh) {
			t.Error("a check outlived its daemon")
		}
		eventually(t, "it is checked again", func() bool { return offeredTo(fresh) })
	})
}
