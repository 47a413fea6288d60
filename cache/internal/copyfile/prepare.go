package copyfile

import (
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

// residentFor is how long pages that were just read are taken to be in memory still.
const residentFor = time.Second

// recentChunks has the chunks of a file that were lately brought into memory, by their numbers
// modulo its length. One that has lost its place is only brought in again.
type recentChunks [64]recentChunk

type recentChunk struct {
	preparing sync.Mutex // so that a reader and the work ahead of it check a chunk once

	// Guarded by File.mu.
	number int64
	at     time.Time
}

func (f *File) recentLocked(number int64) *recentChunk {
	if f.recent == nil {
		f.recent = new(recentChunks)
	}
	return &f.recent[number%int64(len(f.recent))]
}

// Prepare checks a chunk if need be, and brings it into memory.
func (f *File) Prepare(chunk Chunk) error {
	if f.version.Chunks() > 1 {
		return f.prepare(chunk, 0, f.version.Size)
	}
	// Such a copy is checked as it is read.
	return f.withDescriptor(func(fd int) error { return pageIn(fd, 0, f.version.Size) })
}

// prepare checks a chunk if need be, and brings its part of a range into memory. With an empty range
// it always looks at the file.
func (f *File) prepare(chunk Chunk, off, size int64) error {
	_, good := f.known(chunk)
	f.mu.Lock()
	recent := f.recentLocked(chunk.Number)
	inMemory := recent.number == chunk.Number && time.Since(recent.at) < residentFor
	f.mu.Unlock()
	if good && inMemory && size > 0 {
		return nil
	}
	return f.withDescriptor(func(fd int) error {
		recent.preparing.Lock()
		defer recent.preparing.Unlock()
		all, err := f.load(fd, chunk, off, size)
		if all && err == nil {
			f.mu.Lock()
			defer f.mu.Unlock()
			recent.number = chunk.Number
			recent.at = time.Now()
		}
		return err
	})
}

// load does the work of prepare, and reports whether that took all of the chunk.
func (f *File) load(fd int, chunk Chunk, off, size int64) (all bool, err error) {
	era, good, err := f.observe(fd, chunk)
	if err != nil {
		return false, err
	}
	chunkStart, length := chunk.Number*store.ChunkSize, f.version.ChunkLength(chunk.Number)
	if !good {
		buffer, put := getBuffer(length)
		defer put()
		return true, f.check(fd, buffer, chunk, era)
	}
	start, end := max(off, chunkStart), min(off+size, chunkStart+length)
	return end-start == length, pageIn(fd, start, end)
}

// withDescriptor runs work, which may wait for the disk, within the deadline for reads.
func (f *File) withDescriptor(work func(fd int) error) error {
	_, err := f.disk.read(func() error {
		fd, err := f.descriptor(unix.O_RDONLY)
		if err != nil {
			return err
		}
		defer fd.Release()
		return work(fd.N)
	}, nil)
	return err
}

var devNull = sync.OnceValues(func() (int, error) { return unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0) })

// pageIn waits until the kernel has a range in memory. Sending it to /dev/null copies nothing.
func pageIn(fd int, start, end int64) error {
	sink, err := devNull()
	for err == nil && start < end {
		var n int
		n, err = unix.Sendfile(sink, fd, &start, int(end-start))
		if err == nil && n == 0 {
			return io.ErrUnexpectedEOF
		}
	}
	if err != nil && !store.DiskFailed(err) {
		return ErrUnavailable
	}
	return err
}
