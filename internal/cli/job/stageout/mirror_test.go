package stageout

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"
)

type noNotes struct{}

func (noNotes) NoteTemporary(string)   {}
func (noNotes) ForgetTemporary(string) {}

// contents describes each path under root by its mode and its data or target.
func contents(root string) map[string]string {
	described := map[string]string{}
	for path, found := range scan(root, nil).entries {
		text, err := os.Readlink(filepath.Join(root, path))
		if err != nil {
			data, _ := os.ReadFile(filepath.Join(root, path))
			text = string(data)
		}
		described[path] = fmt.Sprintf("%o %s", found.mode, text)
	}
	return described
}

// change makes one random change under root. Names are few, so that they clash. Many changes fail.
func change(random *rand.Rand, root string) {
	pick := func() string {
		path := root
		for range 1 + random.IntN(3) {
			path = filepath.Join(path, string(rune('a'+random.IntN(3))))
		}
		return path
	}
	switch path := pick(); random.IntN(8) {
	case 0, 1, 2:
		_ = os.WriteFile(path, fmt.Append(nil, random.IntN(10)), 0o644)
		_ = os.Chtimes(path, time.Unix(1e9, 0), time.Unix(1e9, 0))
	case 3:
		_ = os.MkdirAll(path, 0o755)
	case 4:
		_ = os.Rename(path, pick())
	case 5:
		_ = os.RemoveAll(path)
	case 6:
		_ = os.Symlink("/no/such/target", path)
	case 7:
		_ = os.Chmod(path, 0o700|os.FileMode(random.IntN(0o100)))
	}
}

func TestAfterRandomChangesDuringTheCopiesTheDestinationEqualsTheLocalDirectory(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		local, destination := t.TempDir(), t.TempDir()
		m := Start(Config{Local: local, Seen: local, Destination: destination, Notes: noNotes{}})
		m.Hurry()
		for range 300 {
			change(random, local)
			if random.IntN(4) == 0 {
				m.wake <- struct{}{}
			}
		}
		result := m.Finish(context.Background(), func() time.Duration { return time.Minute })
		if len(result.Left)+len(result.Stale) > 0 {
			t.Fatalf("seed %d: %+v", seed, result)
		}
		if got, want := contents(destination), contents(local); !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d:\n got %q\nwant %q", seed, got, want)
		}
	}
}
