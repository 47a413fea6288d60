package cache

import (
	"bytes"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// memory is a source that counts what it is asked for.
type memory struct {
	data    []byte
	fetched atomic.Int64
	failure error
}

func newSource(seed uint64, size int) *memory {
	s := &memory{data: make([]byte, size)}
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(s.data)
	return s
}

func (s *memory) Read(off int64, size int, _ func() error) ([]byte, func(), error) {
	if s.failure != nil {
		return nil, nil, s.failure
	}
	s.fetched.Add(int64(size))
	// A buffer that is used after it was freed shows as wrong bytes.
	data := bytes.Clone(s.data[off : off+int64(size)])
	return data, func() { clear(data) }, nil
}

func (s *memory) version() Version { return Version{Inode: 1, Size: int64(len(s.data))} }

func patient() error { return nil }

func openCache(dir string, limit int64) *Cache {
	return Open(Options{
		Dir: dir, Limit: &Size{Bytes: limit}, Log: slog.New(slog.DiscardHandler),
		Claim: func() error { return os.MkdirAll(dir, 0o700) },
	})
}

// readAll reads a file as the kernel would, checks it, and returns how much was fetched.
func readAll(t *testing.T, user *User, path string, source *memory) int64 {
	t.Helper()
	before := source.fetched.Load()
	r := user.Open(path, source.version(), source)
	defer r.Close()
	buf := make([]byte, 128<<10)
	for off := 0; off < len(source.data); off += len(buf) {
		part := buf[:min(len(buf), len(source.data)-off)]
		if err := r.ReadAt(part, int64(off), patient); err != nil || !bytes.Equal(part, source.data[off:][:len(part)]) {
			t.Errorf("%s at %d: wrong bytes, or %v", path, off, err)
			break
		}
	}
	return source.fetched.Load() - before
}

// allocated is what the files under dir take on the disk.
func allocated(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return total
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func TestACopyIsThereAfterReopening(t *testing.T) {
	dir, whole, part := t.TempDir(), newSource(1, 3*ChunkSize+17), newSource(2, 5*ChunkSize)
	c := openCache(dir, 64<<20)
	user := c.NewUser(&Counters{})
	readAll(t, user, "/o/whole", whole)
	r := user.Open("/o/part", part.version(), part)
	if err := r.ReadAt(make([]byte, 10), 2*ChunkSize, patient); err != nil {
		t.Fatal(err)
	}
	r.Close()
	c.Close()

	c = openCache(dir, 64<<20)
	defer c.Close()
	user = c.NewUser(&Counters{})
	if fetched := readAll(t, user, "/o/whole", whole); fetched != 0 {
		t.Errorf("fetched %d bytes of a whole copy", fetched)
	}
	if fetched := readAll(t, user, "/o/part", part); fetched != 4*ChunkSize {
		t.Errorf("fetched %d bytes for four absent chunks", fetched)
	}
}

func TestAFileLargerThanTheCacheIsFetchedOnce(t *testing.T) {
	c, source := openCache(t.TempDir(), 4<<20), newSource(1, 40*ChunkSize)
	defer c.Close()
	if fetched := readAll(t, c.NewUser(&Counters{}), "/o/large", source); fetched > 41*ChunkSize {
		t.Errorf("fetched %d MiB of 40", fetched>>20)
	}
}

func TestAFailedFetchGivesItsRoomBack(t *testing.T) {
	dir, source := t.TempDir(), newSource(1, 8*ChunkSize)
	c := openCache(dir, 64<<20)
	defer c.Close()
	source.failure = syscall.EIO
	r := c.NewUser(&Counters{}).Open("/o/bad", source.version(), source)
	if err := r.ReadAt(make([]byte, 10), 3*ChunkSize, patient); err != syscall.EIO { //nolint:errorlint // The very error.
		t.Errorf("got %v, want the source's error", err)
	}
	if stats, blocks := c.Stats(), allocated(filepath.Join(dir, "data")); stats.Reserved != 0 || blocks >= ChunkSize {
		t.Errorf("%d bytes reserved and %d allocated", stats.Reserved, blocks)
	}
	r.Close()
	if files := c.Stats().Files; files != 0 {
		t.Errorf("%d empty files are left", files)
	}
}

func TestHeaderProbesDoNotEarnAFileItsPlace(t *testing.T) {
	c := openCache(t.TempDir(), 9<<20)
	defer c.Close()
	user, kept, probed := c.NewUser(&Counters{}), newSource(1, 8*ChunkSize), newSource(2, ChunkSize)
	readAll(t, user, "/o/kept", kept)
	huge := Version{Size: 1 << 40}
	for range 5 {
		r := user.Open("/o/probed", huge, probed)
		if err := r.ReadAt(make([]byte, 10), 0, patient); err != nil {
			t.Fatal(err)
		}
		r.Close()
	}
	if fetched := readAll(t, user, "/o/kept", kept); fetched != 0 {
		t.Errorf("probes displaced %d bytes", fetched)
	}
}

func TestWhatACrashLeftUnindexedIsFreed(t *testing.T) {
	dir, crashed := t.TempDir(), t.TempDir()
	c := openCache(dir, 64<<20)
	defer c.Close()
	user, source := c.NewUser(&Counters{}), newSource(1, 8*ChunkSize)
	r := user.Open("/o/part", source.version(), source)
	defer r.Close()
	if err := r.ReadAt(make([]byte, 10), 4*ChunkSize, patient); err != nil {
		t.Fatal(err)
	}
	c.Save()
	c.upkeep.Lock() // No more saves: the directory is now as a kill would leave it.
	for _, chunk := range []int64{1, 2, 6} {
		if err := r.ReadAt(make([]byte, 10), chunk*ChunkSize, patient); err != nil {
			t.Error(err)
		}
	}
	readAll(t, user, "/o/other", newSource(2, 4*ChunkSize))
	for _, name := range []string{"data", "index"} {
		if err := os.Rename(filepath.Join(dir, name), filepath.Join(crashed, name)); err != nil {
			t.Error(err)
		}
	}
	index, _ := os.ReadFile(filepath.Join(crashed, "index"))
	_ = os.Remove(filepath.Join(crashed, "index"))
	_ = os.WriteFile(filepath.Join(crashed, "index"), index, 0o600)
	c.upkeep.Unlock()

	next := openCache(crashed, 64<<20)
	defer next.Close()
	<-next.Ready()
	eventually(t, "only the indexed chunk is left", func() bool { return allocated(crashed) < 2*ChunkSize })
	if fetched := readAll(t, next.NewUser(&Counters{}), "/o/part", source); fetched != 7*ChunkSize {
		t.Errorf("fetched %d bytes for seven absent chunks", fetched)
	}
}
