package origin

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newOrigin makes an origin of an empty directory. Its Type says whether files' generations are used.
func newOrigin(t *testing.T, config Config) (*Origin, string) {
	dir := t.TempDir()
	root, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	must(t, err)
	config.Root, config.Path, config.Log = root, dir, slog.New(slog.DiscardHandler)
	o := New(config)
	t.Cleanup(o.Close)
	return o, dir
}

func withAndWithoutGenerations(t *testing.T, test func(t *testing.T, o *Origin, lock string)) {
	for name, kind := range map[string]int64{"generations": 0, "times": unix.FUSE_SUPER_MAGIC} {
		t.Run(name, func(t *testing.T) {
			o, dir := newOrigin(t, Config{Type: kind})
			lock := filepath.Join(dir, "lock")
			must(t, os.WriteFile(lock, nil, 0o644))
			test(t, o, lock)
		})
	}
}

// tryInVain leaves the memo of a server that died just before its unlink.
func tryInVain(t *testing.T, o *Origin) Caller {
	c := Caller{}.WithMemo(&privateMemo{})
	if err := o.newRemoval(c).try(o.config.Root, "lock", func() error { return unix.ENOTCONN }); !Unreachable(err) {
		t.Fatal(err)
	}
	c.Repeat = true
	return c
}

func TestARepeatedUnlinkSparesANewFileOfThatName(t *testing.T) {
	withAndWithoutGenerations(t, func(t *testing.T, o *Origin, lock string) {
		c := Caller{}.WithMemo(&privateMemo{})
		must(t, o.Remove(c, At("lock"), 0))
		must(t, os.WriteFile(lock, []byte("another node's"), 0o644))
		c.Repeat = true
		must(t, o.Remove(c, At("lock"), 0))
		must(t, unix.Access(lock, unix.F_OK))
	})
}

func TestARepeatedUnlinkRemovesTheFileThatTheFirstTryLeft(t *testing.T) {
	withAndWithoutGenerations(t, func(t *testing.T, o *Origin, lock string) {
		must(t, o.Remove(tryInVain(t, o), At("lock"), 0))
		if unix.Access(lock, unix.F_OK) == nil {
			t.Error("the file is still there")
		}
	})
}

func TestARepeatedUnlinkRemovesAFileThatWasOnlyWrittenSince(t *testing.T) {
	withAndWithoutGenerations(t, func(t *testing.T, o *Origin, lock string) {
		longAgo := time.Unix(1, 0)
		must(t, os.Chtimes(filepath.Dir(lock), longAgo, longAgo))
		c := tryInVain(t, o)
		must(t, os.WriteFile(lock, []byte("more"), 0o644))
		must(t, o.Remove(c, At("lock"), 0))
		if unix.Access(lock, unix.F_OK) == nil {
			t.Error("the file is still there")
		}
	})
}

func TestARepeatedUnlinkThatNeverBeganReportsAMissingName(t *testing.T) {
	o, _ := newOrigin(t, Config{})
	if err := o.Remove(Caller{Repeat: true}.WithMemo(&privateMemo{}), At("lock"), 0); !errors.Is(err, unix.ENOENT) {
		t.Errorf("got %v", err)
	}
}

func TestARepeatedUnlinkFailsIfWholeSecondsCannotTellTheFiles(t *testing.T) {
	o, dir := newOrigin(t, Config{Type: unix.FUSE_SUPER_MAGIC})
	must(t, os.WriteFile(filepath.Join(dir, "lock"), nil, 0o644))
	tries := o.newRemoval(Caller{})
	first, err := tries.identify(o.config.Root, "lock")
	must(t, err)
	first.Coarse = true
	if err := tries.checkSame(o.config.Root, "lock", first); !errors.Is(err, errAmbiguous) {
		t.Errorf("got %v", err)
	}
}

func TestAnRmdirThatWasRefusedIsTriedAfresh(t *testing.T) {
	o, dir := newOrigin(t, Config{Type: unix.FUSE_SUPER_MAGIC})
	must(t, os.MkdirAll(filepath.Join(dir, "out/inner"), 0o755))
	memo := &privateMemo{}
	if err := o.Remove(Caller{}.WithMemo(memo), At("out"), unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOTEMPTY) {
		t.Fatalf("got %v", err)
	}
	if len(memo.Load()) > 0 {
		t.Error("the next try would take the emptied directory for a new one")
	}
}
