package cache

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

func cacheFileOf(r *Reader) string {
	r.view.mu.Lock()
	defer r.view.mu.Unlock()
	return filepath.Join(r.cache.dir, store.FileName(r.entry.ID))
}

// spoil overwrites the start of a chunk and puts the file's mtime back. On a kernel with a coarse
// clock it repeats that until the ctime has moved, as nothing else could tell.
func spoil(t *testing.T, path string, chunk int64) {
	t.Helper()
	var before, after unix.Stat_t
	must(t, unix.Stat(path, &before))
	eventually(t, "the ctime moves", func() bool {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		must(t, err)
		defer file.Close()
		_, err = file.WriteAt([]byte("wrong"), chunk*ChunkSize)
		must(t, err)
		must(t, os.Chtimes(path, time.Time{}, time.Unix(before.Mtim.Unix())))
		must(t, unix.Stat(path, &after))
		return after.Ctim != before.Ctim
	})
}

// logbook keeps what is logged.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logbook) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logbook) count(phrase string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), phrase)
}

// ways are the calls that give out cached bytes. Each returns the start of chunk 1, or nil.
var ways = map[string]func(r *Reader) []byte{
	"ReadAt": func(r *Reader) []byte {
		got := make([]byte, 10)
		if r.ReadAt(got, ChunkSize, patient) != nil {
			return nil
		}
		return got
	},
	"Present": func(r *Reader) (got []byte) {
		for off, chunk := range r.Present() {
			if off == ChunkSize {
				got = bytes.Clone(chunk)
			}
		}
		return got
	},
}

func TestAChunkThatChangesAfterItWasCheckedIsAMissAndIsLogged(t *testing.T) {
	for name, read := range ways {
		for kind, chunks := range map[string][]int64{"partial": {0, 1}, "whole": {0, 1, 2}} {
			t.Run(name+" of a "+kind+" copy", func(t *testing.T) {
				dir, source, log := t.TempDir(), newSource(1, 3*ChunkSize), &logbook{}
				c := openCache(dir, 64<<20)
				c.log = slog.New(slog.NewTextHandler(log, nil))
				defer c.Close()
				r := c.Open("/o/file", source.version(), source)
				defer r.Close()
				readChunks(t, r, source, chunks...)
				if got := read(r); got == nil || !bytes.HasPrefix(source.data[ChunkSize:], got) {
					t.Fatal("a sound chunk was not served")
				}
				spoil(t, cacheFileOf(r), 1)
				if got := read(r); !bytes.HasPrefix(source.data[ChunkSize:], got) {
					t.Errorf("served %q", got[:10])
				}
				readChunks(t, r, source, 1)
				if lines := log.count("checksum"); lines != 1 {
					t.Errorf("the damage was logged %d times", lines)
				}
				if fetched := readChunks(t, r, source, 1); fetched != 0 {
					t.Error("the chunk was not cached again")
				}
			})
		}
	}
}

func TestOurOwnWriteDoesNotCoverUpAnotherProgramsWrite(t *testing.T) {
	c, source := openCache(t.TempDir(), 64<<20), newSource(1, 4*ChunkSize)
	defer c.Close()
	r := c.Open("/o/file", source.version(), source)
	defer r.Close()
	readChunks(t, r, source, 0, 0)
	spoil(t, cacheFileOf(r), 0)
	readChunks(t, r, source, 1, 0, 0)
}

func mustFill(t *testing.T, r *Reader) {
	t.Helper()
	request := Fill{Path: r.path, Version: r.version, Source: r.source, Reason: Requested, Room: r.cache.Room()}
	if complete, err := r.cache.Fill(request); !complete || err != nil {
		t.Fatalf("complete: %v, %v", complete, err)
	}
}

// canAvoidWaiting reports whether RESOLVE_CACHED and RWF_NOWAIT work on a file that is in memory.
func canAvoidWaiting(path string) bool {
	const resolveCached = 0x20
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Resolve: resolveCached})
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, err = unix.Preadv2(fd, [][]byte{{0}}, 0, unix.RWF_NOWAIT)
	return !errors.Is(err, unix.EOPNOTSUPP)
}

func TestASmallCopyIsReadFromMemoryOnlyWhileItMatchesItsChecksum(t *testing.T) {
	c, source := openCache(t.TempDir(), 64<<20), newSource(1, 5000)
	defer c.Close()
	r := c.Open("/o/file", source.version(), source)
	defer r.Close()
	got := make([]byte, 8192)
	if size := r.ReadIfInMemory(got); size != 0 {
		t.Fatalf("read %d bytes that were never fetched", size)
	}
	mustFill(t, r)
	if !canAvoidWaiting(cacheFileOf(r)) {
		t.Skip("this kernel or file system cannot read a file without waiting")
	}
	eventually(t, "the copy is read from memory", func() bool {
		readChunks(t, r, source, 0) // The kernel may have dropped its pages.
		return bytes.Equal(got[:r.ReadIfInMemory(got)], source.data)
	})
	if size := r.ReadIfInMemory(got[:4096]); size != 0 {
		t.Errorf("read %d bytes, which is not the whole file", size)
	}
	spoil(t, cacheFileOf(r), 0)
	if size := r.ReadIfInMemory(got); size != 0 {
		t.Errorf("served %q", got[:10])
	}
}

func TestAChunkThatChangesAfterItWasPreparedIsAMiss(t *testing.T) {
	c, source := openCache(t.TempDir(), 64<<20), newSource(1, 3*ChunkSize)
	defer c.Close()
	r := c.Open("/o/file", source.version(), source)
	defer r.Close()
	mustFill(t, r)
	for _, chunk := range []int64{-1, 0, 1, 2, 3} { // A trace may name chunks that the file does not have.
		c.Prepare("/o/file", chunk)
	}
	spoil(t, cacheFileOf(r), 1)
	if fetched := readChunks(t, r, source, 1); fetched == 0 {
		t.Error("the chunk was not fetched again")
	}
}
