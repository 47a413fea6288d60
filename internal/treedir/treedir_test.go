package treedir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

func mustBegin(t *testing.T, cache, key string, number int) (Generation, *os.File) {
	t.Helper()
	g, hold, err := Begin(cache, key, number, Note{Source: []byte("/data/\xff")})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = hold.Close() })
	return g, hold
}

func TestOfJobsThatBeginOneGenerationOnlyOneGetsIt(t *testing.T) {
	cache := t.TempDir()
	var winners atomic.Int32
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			_, hold, err := Begin(cache, "ab", 1, Note{})
			if err == nil {
				winners.Add(1)
				_ = hold.Close()
			} else if !errors.Is(err, fs.ErrExist) {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if left, _ := List(cache); winners.Load() != 1 || len(left) != 1 {
		t.Errorf("%d won, and %v are left", winners.Load(), left)
	}
}

func TestTheNewestGenerationOfAKeyIsListedFirst(t *testing.T) {
	cache := t.TempDir()
	ninth, _ := mustBegin(t, cache, "ab", 9)
	other, _ := mustBegin(t, cache, "cd", 1)
	tenth, _ := mustBegin(t, cache, "ab", 10)
	if got, _ := List(cache); !slices.Equal(got, []Generation{tenth, ninth, other}) {
		t.Errorf("the list is %v", got)
	}
	if note, err := other.ReadNote(); string(note.Source) != "/data/\xff" {
		t.Errorf("the note's source is %q: %v", note.Source, err)
	}
}

func TestAGenerationStaysWhileItIsLockedOrItsHolderExists(t *testing.T) {
	g, hold := mustBegin(t, t.TempDir(), "ab", 1)
	job := filepath.Join(t.TempDir(), "job")
	closed := filepath.Join(g.Files(), "closed")
	if err := errors.Join(os.Mkdir(job, 0o700), os.MkdirAll(closed+"/inner", 0o700), os.Chmod(closed, 0)); err != nil {
		t.Fatal(err)
	}
	if g.Remove() {
		t.Fatal("it was removed under its lock")
	}
	if err := errors.Join(g.HoldWhileExists(job), hold.Close()); err != nil {
		t.Fatal(err)
	}
	if !g.Held() || g.Remove() {
		t.Fatal("its holder did not keep it")
	}
	if err := os.Remove(job); err != nil {
		t.Fatal(err)
	}
	if g.Held() || !g.Remove() {
		t.Error("it stayed without a holder")
	}
}
