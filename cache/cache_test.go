package cache

import (
	"bytes"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"stagefs/internal/rpc"
)

// memory is a source that counts what it is asked for.
type memory struct {
	data    []byte
	fetched atomic.Int64
	failure error
	hang    func() // if set, it is called before each read
}

func newSource(seed uint64, size int) *memory {
	s := &memory{data: make([]byte, size)}
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(s.data)
	return s
}

func (s *memory) Read(off int64, size int, _ func() error) ([]byte, func(), error) {
	if s.hang != nil {
		s.hang()
	}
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

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// readChunks reads a little of each chunk, checks it, and returns how much was fetched.
func readChunks(t *testing.T, r *Reader, source *memory, chunks ...int64) int64 {
	t.Helper()
	before := source.fetched.Load()
	for _, chunk := range chunks {
		got := make([]byte, 10)
		if err := r.ReadAt(got, chunk*ChunkSize, patient); err != nil || !bytes.HasPrefix(source.data[chunk*ChunkSize:], got) {
			t.Errorf("chunk %d: wrong bytes, or %v", chunk, err)
		}
	}
	return source.fetched.Load() - before
}

func openLedger(dir string, limit int64) *Ledger {
	return OpenLedger(LedgerOptions{
		Dir: dir, Limit: &Size{Bytes: limit}, Log: slog.New(slog.DiscardHandler),
		Claim: func() error { return os.MkdirAll(dir, 0o700) },
	})
}

// soleClient is a client with a ledger of its own.
type soleClient struct {
	*Cache
	ledger *Ledger
}

func openCache(dir string, limit int64) soleClient {
	ledger := openLedger(dir, limit)
	<-ledger.Ready()
	c := Connect(Options{Dir: dir, ID: "sole", Log: slog.New(slog.DiscardHandler), Dial: rpc.InProcess(ledger.Handlers)})
	return soleClient{c, ledger}
}

func (c soleClient) Close() {
	c.Cache.Close()
	c.ledger.Close()
}

// opener is a client, in any of the tests' forms.
type opener interface {
	Open(path string, version Version, source Source) *Reader
}

// readAll reads a file as the kernel would, checks it, and returns how much was fetched.
func readAll(t *testing.T, c opener, path string, source *memory) int64 {
	t.Helper()
	before := source.fetched.Load()
	r := c.Open(path, source.version(), source)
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

// awaitIdle returns once the ledger knows that a client has nothing open. What was started ahead of
// a reader holds its copy for a moment after that reader has closed.
func awaitIdle(t *testing.T, c *Cache) {
	t.Helper()
	eventually(t, "nothing is open", func() bool {
		c.view.mu.Lock()
		defer c.view.mu.Unlock()
		return len(c.view.open) == 0
	})
	c.link.Sync()
}

func TestACopyIsThereAfterReopening(t *testing.T) {
	dir, whole, part := t.TempDir(), newSource(1, 3*ChunkSize+17), newSource(2, 5*ChunkSize)
	c := openCache(dir, 64<<20)
	readAll(t, c, "/o/whole", whole)
	r := c.Open("/o/part", part.version(), part)
	if err := r.ReadAt(make([]byte, 10), 2*ChunkSize, patient); err != nil {
		t.Fatal(err)
	}
	r.Close()
	c.Close()

	c = openCache(dir, 64<<20)
	defer c.Close()
	if fetched := readAll(t, c, "/o/whole", whole); fetched != 0 {
		t.Errorf("fetched %d bytes of a whole copy", fetched)
	}
	if fetched := readAll(t, c, "/o/part", part); fetched != 4*ChunkSize {
		t.Errorf("fetched %d bytes for four absent chunks", fetched)
	}
}

func TestAFileLargerThanTheCacheIsFetchedOnce(t *testing.T) {
	c, source := openCache(t.TempDir(), 4<<20), newSource(1, 40*ChunkSize)
	defer c.Close()
	if fetched := readAll(t, c, "/o/large", source); fetched > 41*ChunkSize {
		t.Errorf("fetched %d MiB of 40", fetched>>20)
	}
}

func TestAFailedFetchGivesItsRoomBack(t *testing.T) {
	dir, source := t.TempDir(), newSource(1, 8*ChunkSize)
	c := openCache(dir, 64<<20)
	defer c.Close()
	source.failure = syscall.EIO
	r := c.Open("/o/bad", source.version(), source)
	if err := r.ReadAt(make([]byte, 10), 3*ChunkSize, patient); err != syscall.EIO { //nolint:errorlint // The very error.
		t.Errorf("got %v, want the source's error", err)
	}
	c.link.Sync()
	if stats, blocks := c.ledger.State(), allocated(filepath.Join(dir, "data")); stats.Reserved != 0 || blocks >= ChunkSize {
		t.Errorf("%d bytes reserved and %d allocated", stats.Reserved, blocks)
	}
	r.Close()
	eventually(t, "no empty file is left", func() bool { return c.ledger.State().Files == 0 })
}

func TestHeaderProbesDoNotEarnAFileItsPlace(t *testing.T) {
	c := openCache(t.TempDir(), 9<<20)
	defer c.Close()
	kept, probed := newSource(1, 8*ChunkSize), newSource(2, ChunkSize)
	readAll(t, c, "/o/kept", kept)
	huge := Version{Size: 1 << 40}
	for range 5 {
		r := c.Open("/o/probed", huge, probed)
		if err := r.ReadAt(make([]byte, 10), 0, patient); err != nil {
			t.Fatal(err)
		}
		r.Close()
	}
	if fetched := readAll(t, c, "/o/kept", kept); fetched != 0 {
		t.Errorf("probes displaced %d bytes", fetched)
	}
}

func TestWhatACrashLeftUnindexedIsFreed(t *testing.T) {
	dir, source := t.TempDir(), newSource(1, 8*ChunkSize)
	c := openCache(dir, 64<<20)
	r := c.Open("/o/part", source.version(), source)
	readChunks(t, r, source, 4)
	c.Save()
	index, err := os.ReadFile(filepath.Join(dir, "index"))
	must(t, err)
	readChunks(t, r, source, 1, 2, 6)
	readAll(t, c, "/o/other", newSource(2, 4*ChunkSize))
	r.Close()
	c.Close()
	must(t, os.WriteFile(filepath.Join(dir, "index"), index, 0o600)) // As a kill would have left it.

	next := openCache(dir, 64<<20)
	defer next.Close()
	eventually(t, "only the indexed chunk is left", func() bool { return allocated(dir) < 2*ChunkSize })
	if fetched := readAll(t, next, "/o/part", source); fetched != 7*ChunkSize {
		t.Errorf("fetched %d bytes for seven absent chunks", fetched)
	}
}

func TestOpeningAnotherVersionDropsTheOldCopy(t *testing.T) {
	c, old, fresh := openCache(t.TempDir(), 64<<20), newSource(1, 2*ChunkSize), newSource(2, ChunkSize)
	defer c.Close()
	readAll(t, c, "/o/file", old)
	awaitIdle(t, c.Cache) // The ledger will hear of the next reader and of the new version together.
	r := c.Open("/o/file", old.version(), old)
	readAll(t, c, "/o/file", fresh)
	c.Evict([]string{"/o/other"}) // Any eviction first removes the dropped files that nobody holds.
	if fetched := readChunks(t, r, old, 0, 1); fetched != 0 || c.Has("/o/file", old.version()) {
		t.Errorf("the old version's reader fetched %d bytes, or its copy is still listed", fetched)
	}
	r.Close()
	eventually(t, "the old file is removed", func() bool { return c.ledger.State().Files == 1 })
}

func TestEvictLeavesWhatIsOpenOrPinned(t *testing.T) {
	c, source := openCache(t.TempDir(), 64<<20), newSource(1, 100)
	defer c.Close()
	paths := []string{"/o/a/open", "/o/a/b/pinned", "/o/idle"}
	for _, path := range paths {
		readAll(t, c, path, source)
	}
	defer c.Open(paths[0], source.version(), source).Close()
	c.Keep(paths[1], true)
	if done := c.Evict(paths); done != (Evicted{Files: 1, Bytes: 100, InUse: 2}) || c.Has(paths[2], source.version()) {
		t.Errorf("got %+v", done)
	}
	want := []Copy{{Path: paths[0], Files: 1, Bytes: 100}, {Path: paths[1], Files: 1, Bytes: 100, Pinned: true}}
	if got := slices.Collect(c.Copies("/o/a")); !slices.Equal(got, want) {
		t.Errorf("%+v is left", got)
	}
}

func TestACopyOfAnyNameIsFoundByItsPathAloneAfterReopening(t *testing.T) {
	const path = "/o/\nname\xff"
	dir, source := t.TempDir(), newSource(1, 100)
	c := openCache(dir, 64<<20)
	readAll(t, c, path, source)
	c.Close()

	c = openCache(dir, 64<<20)
	defer c.Close()
	c.Load(path)
	if !c.HasAnyVersion(path) || !c.Has(path, source.version()) || readAll(t, c, path, source) != 0 {
		t.Error("the copy is not whole")
	}
}

func TestOnlyAFileThatIsReadAllOverIsFetchedWhole(t *testing.T) {
	const chunks = 64
	for name, tt := range map[string]struct {
		reads []int64
		whole bool
	}{
		"a library's tables and code": {[]int64{0, 50, 51, 5, 1, 3, 48, 9, 17, 26, 43, 41, 7, 11, 13, 30, 45, 20}, false},
		"random records":              {[]int64{37, 4, 58, 21, 46, 12, 29, 50, 7, 62}, true},
	} {
		t.Run(name, func(t *testing.T) {
			c, source := openCache(t.TempDir(), 128<<20), newSource(1, chunks*ChunkSize)
			defer c.Close()
			r := c.Open("/o/file", source.version(), source)
			defer r.Close()
			readChunks(t, r, source, tt.reads...)
			if tt.whole {
				eventually(t, "the rest is fetched", r.Complete)
			} else if r.pattern.hot || source.fetched.Load() != int64(len(tt.reads))*ChunkSize {
				t.Errorf("%d MiB were fetched for %d reads", source.fetched.Load()>>20, len(tt.reads))
			}
		})
	}
}

func TestFillingChosenChunksFetchesNoOthers(t *testing.T) {
	c, source := openCache(t.TempDir(), 64<<20), newSource(1, 12*ChunkSize)
	defer c.Close()
	for _, chunk := range []int64{0, 1, 2, 3, 4, 6, 7, 8, 9, 11, 11, 12, -1} { // The file lacks the last two.
		request := Fill{Path: "/o/file", Version: source.version(), Source: source, Reason: Expected, Chunk: chunk}
		if cached, err := c.Fill(request); !cached || err != nil {
			t.Errorf("chunk %d: %v, %v", chunk, cached, err)
		}
	}
	if fetched := source.fetched.Load(); fetched != 10*ChunkSize {
		t.Errorf("fetched %d MiB for 10 chunks", fetched>>20)
	}
}

func TestAnEntryStaysSmall(t *testing.T) {
	if size := unsafe.Sizeof(packed{}); size > 48 {
		t.Errorf("a small file's entry takes %d bytes", size)
	}
}

func TestAMountForgetsTheDirectoriesThatHaveNoCopies(t *testing.T) {
	c := openCache(t.TempDir(), 64<<20)
	defer c.Close()
	source := newSource(1, 100)
	readAll(t, c, "/kept/a", source)
	for dir := range 3 * spareDirectories {
		c.Load(fmt.Sprint("/", dir, "/a"))
	}
	c.view.mu.Lock()
	dirs := len(c.view.dirs)
	c.view.mu.Unlock()
	if dirs > spareDirectories+10 || !c.Has("/kept/a", source.version()) {
		t.Errorf("the view has %d directories, or has lost a copy", dirs)
	}
	if readAll(t, c, "/0/a", source) == 0 || readAll(t, c, "/0/a", source) != 0 {
		t.Error("a file in a forgotten directory is not cached at its first read")
	}
}

func TestASmallCopyServesOnlyItsOwnVersion(t *testing.T) {
	c := openCache(t.TempDir(), 64<<20)
	defer c.Close()
	source := newSource(1, 100)
	readAll(t, c, "/a", source)
	for _, other := range []Version{{Inode: 2, Size: 100}, {Inode: 1, Size: 99}, {Inode: 1, Size: 100, Mtime: 1}, {Inode: 1, Size: 100, Ctime: 1}} {
		if c.Has("/a", other) {
			t.Errorf("the copy passes for %+v", other)
		}
	}
	r := c.Open("/a", Version{Inode: 2, Size: 100}, source)
	defer r.Close()
	if readChunks(t, r, source, 0) == 0 {
		t.Error("another inode was read from the copy")
	}
}

// lending is a source that counts the buffers that it has out.
type lending struct {
	*memory
	out atomic.Int64
}

func (s *lending) Read(off int64, size int, giveUp func() error) ([]byte, func(), error) {
	data, _, err := s.memory.Read(off, size, giveUp)
	s.out.Add(1)
	return data, func() { s.out.Add(-1) }, err
}

func TestChunksThatWereReadAheadWaitInMemoryWithinABoundAndUntilTheirReaderCloses(t *testing.T) {
	c := openCache(t.TempDir(), 1<<30)
	defer c.Close()
	source := &lending{memory: newSource(1, 24*ChunkSize)}
	var readers []*Reader
	for i := range 3 {
		r := c.Open(fmt.Sprint("/o/", i), source.version(), source)
		must(t, r.ReadAt(make([]byte, 8*ChunkSize), 0, patient))
		eventually(t, "the read-ahead ends", func() bool {
			c.view.mu.Lock()
			defer c.view.mu.Unlock()
			return c.ahead == 0
		})
		readers = append(readers, r)
	}
	eventually(t, "some chunks wait, and no more than the bound", func() bool { return source.out.Load() > 0 && source.out.Load() <= maxKeptStored })
	for _, r := range readers {
		r.Close()
	}
	eventually(t, "every buffer is given back", func() bool { return source.out.Load() == 0 })
}
