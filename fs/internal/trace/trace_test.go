package trace

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func reads(count int) (entries []Entry) {
	for i := range count {
		entries = append(entries, Entry{Event{Kind: Read, Path: fmt.Sprint("lib/", i), Chunk: int64(i)}, 100})
	}
	return entries
}

func TestASavedTraceLoadsAsItWasAndLeavesNoOtherFile(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	path := filepath.Join(dir, "job.trace")
	must(t, Save(path, reads(3)))
	must(t, Save(path, reads(20)))
	loaded, err := Load(path)
	must(t, err)
	if !slices.Equal(loaded, reads(20)) {
		t.Errorf("loaded %v", loaded)
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 {
		t.Errorf("the directory holds %v", left)
	}
}

func TestATraceWithAnImpossibleEventIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "job.trace")
	for _, event := range []Event{{Kind: Read, Path: "../up"}, {Kind: Read, Path: "a", Chunk: -1}, {Kind: Read + 1, Path: "a"}} {
		must(t, Save(path, []Entry{{Event: event}}))
		if _, err := Load(path); err == nil {
			t.Errorf("loaded %v", event)
		}
	}
}

func TestPruningTakesOldTracesAndTemporaryFilesButNothingElse(t *testing.T) {
	dir := t.TempDir()
	stays := map[string]bool{"old.trace": false, ".old.trace1234": false, "notes": true, "notes.trace1": true}
	for name := range stays {
		path := filepath.Join(dir, name)
		must(t, os.WriteFile(path, nil, 0o600))
		must(t, os.Truncate(path, maxTotal))
		must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	}
	must(t, Save(filepath.Join(dir, "new.trace"), reads(1)))
	stays["new.trace"] = true
	for name, want := range stays {
		if _, err := os.Stat(filepath.Join(dir, name)); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAJobThatFailsEarlyDoesNotReplaceTheTrace(t *testing.T) {
	if WorthWriting(reads(30), reads(100)) {
		t.Error("a part of the old trace is worth writing")
	}
	if !WorthWriting(reads(100), reads(30)) {
		t.Error("a start that is mostly new is not worth writing")
	}
}
