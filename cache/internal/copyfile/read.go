package copyfile

import (
	"cmp"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
	"stagefs/internal/sys/buffers"
)

// ReadAt fills dest, which must lie within the chunk, with bytes that match its checksum.
func (f *File) ReadAt(dest []byte, off int64, chunk Chunk) error {
	if f.readFromMemory(dest, off, chunk) {
		return nil
	}
	size := int64(len(dest))
	buffer, put := buffers.Borrow(int(f.version.ChunkLength(chunk.Number)))
	within := off - chunk.Number*store.ChunkSize
	inTime, err := f.disk.read(func() error {
		fd, err := f.descriptor(unix.O_RDONLY)
		if err != nil {
			return err
		}
		defer fd.Release()
		if size == f.version.Size && !chunk.Unsummed { // Checking it each time costs less than remembering.
			return readChecked(fd.N, buffer, chunk)
		}
		era, read, err := f.checkOnce(fd.N, buffer, chunk)
		if read || err != nil {
			return err
		}
		readErr := store.ReadFull(fd.N, buffer[within:][:size], off)
		after, _, err := f.observe(fd.N, chunk)
		if err != nil || after == era || chunk.Unsummed {
			return cmp.Or(err, readErr)
		}
		return f.check(fd.N, buffer, chunk, after)
	}, put)
	if inTime {
		if err == nil {
			copy(dest, buffer[within:])
		}
		put()
	}
	return err
}

// readFromMemory reads a chunk that has been checked, if the kernel has its pages.
func (f *File) readFromMemory(dest []byte, off int64, chunk Chunk) (done bool) {
	era, good := f.known(chunk)
	if !good {
		return false
	}
	fd := f.shared(false)
	if fd == nil {
		return false
	}
	defer fd.Release()
	if !readWithoutWaiting(fd.N, dest, off) {
		return false
	}
	after, _, err := f.observe(fd.N, chunk)
	return err == nil && after == era
}

// ReadIfInMemory fills dest with all of a copy that has one chunk. It reports false instead of
// waiting for the disk, and for bytes that do not match the checksum.
func (d *Disk) ReadIfInMemory(id uint64, dest []byte, chunk Chunk) (done bool) {
	if chunk.Unsummed || !d.isOpen() {
		return false
	}
	fd, err := d.dir.OpenIfInMemory(id)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return readWithoutWaiting(fd, dest, 0) && store.Checksum(dest) == chunk.Sum
}

func readWithoutWaiting(fd int, dest []byte, off int64) (done bool) {
	n, err := unix.Preadv2(fd, [][]byte{dest}, off, unix.RWF_NOWAIT)
	return err == nil && n == len(dest)
}

func readChecked(fd int, buffer []byte, chunk Chunk) error {
	err := store.ReadFull(fd, buffer, chunk.Number*store.ChunkSize)
	if err == nil && store.Checksum(buffer) != chunk.Sum {
		return ErrChecksum
	}
	return err
}

// checkOnce is check unless the chunk is known to be good in the era that it returns. It waits for
// another check of the chunk, such as the read-ahead's, instead of repeating it.
func (f *File) checkOnce(fd int, buffer []byte, chunk Chunk) (era uint32, read bool, err error) {
	checking := &f.checking[chunk.Number%int64(len(f.checking))]
	checking.Lock()
	defer checking.Unlock()
	era, good, err := f.observe(fd, chunk)
	if good || err != nil {
		return era, false, err
	}
	return era, true, f.check(fd, buffer, chunk, era)
}

// check reads a whole chunk into buffer, and remembers that it is good if the era still lasts.
func (f *File) check(fd int, buffer []byte, chunk Chunk, era uint32) error {
	if err := readChecked(fd, buffer, chunk); err != nil {
		return err
	}
	_, _, err := f.observe(fd, chunk)
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil && f.checks.era == era {
		remember(&f.checks.checked, chunk.Number)
	}
	return err
}
