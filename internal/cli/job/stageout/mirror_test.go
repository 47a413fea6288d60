package stageout

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"stagefs/internal/service/cachedir"
)

// contents describes each path under root by its mode, its data or target, and the first of its hard links.
func contents(root string) map[string]string {
	entries := (&scanner{root: root}).scan(false).entries
	first := map[identity]string{}
	for path, found := range entries {
		if other, seen := first[found.identity]; !seen || path < other {
			first[found.identity] = path
		}
	}
	described := map[string]string{}
	for path, found := range entries {
		text, err := os.Readlink(filepath.Join(root, path))
		if err != nil {
			data, _ := os.ReadFile(filepath.Join(root, path))
			text = string(data)
		}
		described[path] = fmt.Sprintf("%o %s %s", found.mode, text, first[found.identity])
	}
	return described
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// openMirror gives a mirror without an overlay, and its local directory.
func openMirror(t *testing.T, destination string) (*Mirror, string) {
	mountDir := must(cachedir.NewMountDir(t.TempDir()))
	t.Cleanup(mountDir.Remove)
	must(mountDir.MakeScratch(nil))
	layer := must(mountDir.MakeOutputs(destination))
	m := must(Open(Config{Destination: must(Prepare(destination)), Local: layer, Seen: layer.Files}))
	m.Start()
	t.Cleanup(m.Close)
	return m, layer.Files
}

func changeAtRandom(random *rand.Rand, root string) {
	path := func() string {
		parts := []string{root}
		for range 1 + random.IntN(3) {
			parts = append(parts, string(rune('a'+random.IntN(3))))
		}
		return filepath.Join(parts...)
	}
	text := fmt.Appendln(nil, random.IntN(1000))
	// Most of these fail, since they meet a file where they need a directory, or the reverse.
	switch random.IntN(9) {
	case 0, 1:
		_ = os.MkdirAll(path(), 0o755)
	case 2:
		_ = os.WriteFile(path(), text, 0o644)
	case 3:
		if file, err := os.OpenFile(path(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644); err == nil {
			_, _ = file.Write(text)
			_ = file.Close()
		}
	case 4:
		_ = os.RemoveAll(path())
	case 5:
		_ = os.Rename(path(), path())
	case 6:
		_ = os.Chmod(path(), 0o700|os.FileMode(random.IntN(0o100)))
	case 7:
		if from := path(); isRegular(from) {
			_ = os.Link(from, path())
		}
	case 8:
		_ = os.Symlink("/no/such/"+string(text), path())
	}
}

func isRegular(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}

func TestTheDestinationEqualsTheLocalDirectoryAfterEachFlush(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			destination := t.TempDir()
			m, local := openMirror(t, destination)
			m.plainRenames.Store(seed%2 == 0)
			for flush := range 10 {
				for range 25 {
					changeAtRandom(random, local)
				}
				result := m.Flush(context.Background(), Ending{At: time.Now()}, func() time.Duration { return time.Minute })
				if len(result.Left)+len(result.Stale)+len(result.Conflicts)+len(result.Partial) > 0 {
					t.Fatalf("flush %d gave %+v", flush, result)
				}
				if got, want := contents(destination), contents(local); !maps.Equal(got, want) {
					t.Fatalf("after flush %d the destination has\n%q\nand should have\n%q", flush, got, want)
				}
				time.Sleep(tick) // A later task's changes show in the times.
			}
		})
	}
}
