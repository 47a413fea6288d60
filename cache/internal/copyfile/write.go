package copyfile

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/store"
)

// Write is one chunk to store.
type Write struct {
	Chunk int64
	Data  []byte
	Empty bool // the ledger knows of no chunk in the file, which may not exist yet
}

// Written is the result of a [Write].
type Written struct {
	Sum uint32
	Err error
}

// Write stores a chunk, and waits up to limit for that. done is called exactly once, even if the
// disk answers long after Write has returned, and the data must stay valid until then.
func (f *File) Write(w Write, limit time.Duration, done func(Written)) {
	started := false
	f.disk.writes.Do(limit, func() {
		started = true
		err := f.write(w)
		done(Written{Sum: store.Checksum(w.Data), Err: err})
	}, func() {
		if !started {
			done(Written{Err: ErrUnavailable})
		}
	})
}

func (f *File) write(w Write) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	flags := unix.O_RDWR
	if w.Empty {
		flags |= unix.O_CREAT
	}
	fd, err := f.descriptor(flags)
	if store.Transient(err) {
		return ErrUnavailable
	} else if err != nil {
		return err
	}
	defer fd.Release()
	if f.version.Chunks() == 1 { // It has no other chunk whose check could be kept.
		return f.writeAndStamp(fd.N, w)
	}
	if err := f.beginWrite(fd.N); err != nil {
		return err
	}
	err = f.writeAndStamp(fd.N, w)
	f.endWrite(fd.N, w.Chunk, err == nil)
	return err
}

// beginWrite notices any earlier change to the file, which our own write would cover up.
func (f *File) beginWrite(fd int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, err := f.statLocked(fd)
	f.inWrite = err == nil
	return err
}

// endWrite carries the list of written chunks over our own change of the ctime.
func (f *File) endWrite(fd int, chunk int64, stored bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inWrite = false
	f.checks.doubt()
	var st unix.Stat_t
	if stored && unix.Fstat(fd, &st) == nil {
		f.checks.ctime = st.Ctim.Nano()
		remember(&f.checks.written, chunk)
	}
}

// writeSize is the most that one call writes. The kernel takes its pages in one piece. For a whole
// chunk it breaks up a large free block, and a virtual machine has given those back to its host.
const writeSize = 128 << 10

func (f *File) writeAndStamp(fd int, w Write) error {
	return cmp.Or(writeInPieces(fd, w.Data, w.Chunk*store.ChunkSize), store.Restamp(fd, f.id))
}

func writeInPieces(fd int, data []byte, off int64) error {
	for piece := range slices.Chunk(data, writeSize) {
		n, err := unix.Pwrite(fd, piece, off)
		if err != nil {
			return err
		}
		if n < len(piece) {
			return unix.ENOSPC
		}
		off += int64(n)
	}
	return nil
}
