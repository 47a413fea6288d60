package logs

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func open(t *testing.T, path string) (*File, *slog.Logger) {
	t.Helper()
	f := Open(path)
	t.Cleanup(f.Close)
	return f, slog.New(f.Handler(slog.LevelDebug))
}

func content(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func eventually(t *testing.T, path, want string) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !strings.Contains(content(path), want); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%q never came; the log has %.500q", want, content(path))
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnOddFileNameStaysOneLineOfText(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	f, log := open(t, path)
	log.Warn("save failed", "file", "a\nlevel=ERROR \x1b[2J\xff")
	f.Close()
	if got, want := content(path), `level=WARN msg="save failed" file="a\nlevel=ERROR \x1b[2J\xff"`+"\n"; !strings.HasSuffix(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestRecordsBelowTheLevelAreLeftOut(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	f, _ := open(t, path)
	log := slog.New(f.Handler(slog.LevelWarn))
	log.Info("chatter")
	log.Warn("trouble")
	f.Close()
	if got := content(path); strings.Contains(got, "chatter") || !strings.Contains(got, "trouble") {
		t.Errorf("got %q", got)
	}
}

func TestAFloodIsCountedAndDoesNotHideOtherMessages(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	f, log := open(t, path)
	var writers sync.WaitGroup
	for mount := range 4 {
		writers.Go(func() {
			for range 250 {
				log.With("mount", mount).Warn("flood")
			}
		})
	}
	writers.Wait()
	log.Warn("rare")
	f.Close()
	got := content(path)
	if strings.Count(got, "msg=flood mount=") != burst || !strings.Contains(got, "msg=rare") ||
		!strings.Contains(got, fmt.Sprint("msg=flood suppressed=", 1000-burst)) {
		t.Errorf("got:\n%s", got)
	}
}

func TestMessagesThatNeverRepeatAreLimitedToo(t *testing.T) {
	var l limits
	passed := 0
	for i := range 10 * maxMessages {
		if l.allow(fmt.Sprint(i), slog.LevelInfo) {
			passed++
		}
	}
	if passed != maxMessages+burst || len(l.messages) != maxMessages+1 {
		t.Errorf("%d passed, and %d are remembered", passed, len(l.messages))
	}
}

func TestTheLogNeverTakesMoreThanTwoBoundedFiles(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "log")
	_, log := open(t, path)
	for i := range 100 {
		log.Debug(fmt.Sprint("line-", i), "padding", strings.Repeat("x", 2*maxFileBytes))
		eventually(t, path, fmt.Sprint("line-", i))
	}
	entries, err := os.ReadDir(dir)
	must(t, err)
	if newer, older := len(content(path)), len(content(path+".1")); len(entries) != 2 || max(newer, older) > maxFileBytes {
		t.Errorf("%d files, of %d and %d bytes", len(entries), newer, older)
	}
}

func TestALogThatCannotBeRenamedIsEmptiedInstead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	must(t, os.WriteFile(path, make([]byte, maxFileBytes), 0o600))
	must(t, os.Mkdir(path+".1", 0o700))
	f, log := open(t, path)
	log.Info("newest")
	f.Close()
	if got := content(path); !strings.HasPrefix(got, "time=") || !strings.Contains(got, "newest") {
		t.Errorf("the log has %d bytes: %.100q", len(got), got)
	}
}

func TestLinesWaitForARemovedDirectoryWithoutMakingIt(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "log")
	f, log := open(t, path)
	log.Info("before")
	eventually(t, path, "before")
	must(t, os.RemoveAll(dir))
	log.Warn("wiped")
	for range 10_000 {
		log.Debug("filler")
	}
	f.mu.Lock()
	if len(f.backlog) > maxBacklogBytes {
		t.Errorf("%d bytes are waiting", len(f.backlog))
	}
	f.mu.Unlock()
	must(t, os.Mkdir(dir, 0o700)) // This fails if the log has made it.
	eventually(t, path, "wiped")
	eventually(t, path, "log lines were lost")
}

func TestASymbolicLinkInTheLogsPlaceIsNotFollowed(t *testing.T) {
	path, target := filepath.Join(t.TempDir(), "log"), filepath.Join(t.TempDir(), "target")
	must(t, os.WriteFile(target, []byte("kept"), 0o600))
	must(t, os.Symlink(target, path))
	f, log := open(t, path)
	log.Error("anything")
	f.Close()
	if got := content(target); got != "kept" {
		t.Errorf("the target has %q", got)
	}
}

func TestAFileThatHangsStopsNeitherCallersNorClose(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	must(t, unix.Mkfifo(path, 0o600))
	reader, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK, 0)
	must(t, err)
	defer func() { _ = unix.Close(reader) }()
	for err == nil {
		_, err = unix.Write(reader, make([]byte, 4096))
	}
	f, log := open(t, path)
	for range 10_000 {
		log.Debug("filler")
	}
	f.Close()
	select {
	case <-f.closed:
		t.Error("the writer was not stuck, so this showed nothing")
	default:
	}
}
