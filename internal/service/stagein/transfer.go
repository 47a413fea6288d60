package stagein

import (
	"errors"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/diskfile"
)

// transfer is the copying of one file's data.
type transfer struct {
	from   sourceFile
	to     int
	room   *reservation
	memory *semaphore.Weighted
	paid   atomic.Int64 // room that has been taken for it, and not yet written
	sparse bool         // it may have holes
}

// nextData finds the next range to read, which begins at a chunk's start. Where the origin cannot tell holes
// from data, that is all the rest.
func (t *transfer) nextData(start int64) (first, end int64, err error) {
	f := t.from
	if !t.sparse || f.shared || f.attr.Size <= chunk {
		return start, f.attr.Size, nil
	}
	first, err = f.file.FindRegion(f.caller, start, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return f.attr.Size, f.attr.Size, nil
	}
	if err == nil {
		end, err = f.file.FindRegion(f.caller, first, unix.SEEK_HOLE)
	}
	if err != nil || first >= end || end > f.attr.Size {
		return start, f.attr.Size, nil
	}
	return first / chunk * chunk, end, nil
}

func (t *transfer) copyChunk(offset int64) error {
	size := min(chunk, t.from.attr.Size-offset)
	if err := t.memory.Acquire(t.from.ctx, size); err != nil {
		return err
	}
	defer t.memory.Release(size)
	data, err := t.from.read(offset, int(size))
	if err != nil {
		return err
	}
	defer data.Free()
	if !t.sparse {
		return t.write(data.Bytes, offset)
	}
	return diskfile.WriteNonzero(data.Bytes, offset, t.write)
}

func (t *transfer) write(data []byte, offset int64) error {
	cost := diskfile.WholeBlocks(int64(len(data)))
	if unpaid := min(cost, -t.paid.Add(-cost)); unpaid > 0 {
		if err := t.room.Take(unpaid, 0); err != nil {
			return err
		}
	}
	return diskfile.WriteAt(t.to, data, offset)
}
