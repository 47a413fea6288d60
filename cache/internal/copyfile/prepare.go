package copyfile

import (
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
	"stagefs/internal/sys/buffers"
)

// Prepare checks a chunk if need be, and brings it into memory.
func (f *File) Prepare(chunk Chunk) error {
	return f.withDescriptor(func(fd int) error {
		if f.version.Chunks() > 1 { // A copy of one chunk is checked as it is read.
			if read, err := f.checkAside(fd, chunk); read || err != nil {
				return err
			}
		}
		start := chunk.Number * store.ChunkSize
		return pageIn(fd, start, start+f.version.ChunkLength(chunk.Number))
	})
}

// Check looks at the file, and reads the chunk unless it has been checked since the file last changed.
func (f *File) Check(chunk Chunk) error {
	return f.withDescriptor(func(fd int) error {
		_, err := f.checkAside(fd, chunk)
		return err
	})
}

// checkAside is checkOnce for a caller that does not want the bytes.
func (f *File) checkAside(fd int, chunk Chunk) (read bool, err error) {
	buffer, put := buffers.Borrow(int(f.version.ChunkLength(chunk.Number)))
	defer put()
	_, read, err = f.checkOnce(fd, buffer, chunk)
	return read, err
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
