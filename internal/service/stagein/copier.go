package stagein

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/shown"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/diskfile"
)

const (
	// copyTries is how often a file that changes while it is read is begun again.
	copyTries = 3
	// bytesAtOnce fills a link of some GB/s, and is little of a job's memory.
	bytesAtOnce = 24 * chunk
)

// copier makes the names of a directory's tree.
type copier struct {
	from   *source
	wanted *listing
	into   int // the tree's top
	room   *reservation
	crew   crew
	memory *semaphore.Weighted // of the data that is on its way
	user   *origin.Identity    // nil for this process's own
}

// copyAll leaves the files that have to settle for last.
func (c copier) copyAll(files []*entry) error {
	isSettled := func(e *entry) bool { return c.wanted.settlesIn(e.attr) <= 0 }
	var settled, young []*entry
	for _, e := range files {
		if isSettled(e) {
			settled = append(settled, e)
		} else {
			young = append(young, e)
		}
	}
	files = slices.Concat(settled, young)
	return c.crew.each(len(files), func(i int) error {
		e := *files[i]
		if wait := c.wanted.settlesIn(e.attr); wait > 0 {
			await.Closed(wait, c.crew.ctx.Done())
		}
		err := c.user.Act(func() error { return c.copy(e) })
		c.from.progress.AddFile()
		return about(e.path, err)
	})
}

// copy gives a name what the source has there now. If that is not what the survey saw, the manifest
// does not fit it, and the next job copies it again.
func (c copier) copy(e entry) error {
	if err := c.room.Take(e.room().Bytes, 1); err != nil {
		return err
	}
	switch {
	case e.attr.Kind() == unix.S_IFLNK:
		return c.copyLink(e)
	case e.denied || e.attr.Size == 0 || !e.attr.IsRegular():
		if err := unix.Mknodat(c.into, e.path, e.attr.Kind(), 0); err != nil {
			return err
		}
		return c.finish(e)
	}
	err := c.copyFile(e)
	for tries := 1; errors.Is(err, errChanging) && tries < copyTries; tries++ {
		err = c.copyFile(e)
	}
	return err
}

func (c copier) copyLink(e entry) error {
	target, err := c.from.origin.Readlink(c.from.caller, named(e.path))
	if origin.Missing(err) {
		return nil
	}
	if err == nil {
		err = unix.Symlinkat(string(target), c.into, e.path)
	}
	if err != nil {
		return err
	}
	return diskfile.SetMtime(c.into, e.path, unix.NsecToTimespec(e.attr.Mtime))
}

// finish gives a name its time and its mode. The copy belongs to the user and has no ACL, so it shows
// no rights that the source's group or ACL would not give.
func (c copier) finish(e entry) error {
	mode := shown.Mode(e.attr, c.from.reader.GID)
	switch {
	case e.denied:
		mode = deniedMode
	case e.attr.IsDir():
		mode = mode&^unix.S_IFMT | unix.S_IRUSR | unix.S_IXUSR
	default:
		mode = mode&uint32(os.ModePerm) | unix.S_IRUSR
	}
	return cmp.Or(diskfile.SetMtime(c.into, e.path, unix.NsecToTimespec(e.attr.Mtime)), unix.Fchmodat(c.into, e.path, mode, 0))
}

func (c copier) copyFile(e entry) error {
	from, err := c.from.open(e)
	if origin.Missing(err) {
		_ = unix.Unlinkat(c.into, e.path, 0) // An earlier try may have made it.
		return nil
	}
	if err != nil {
		return err
	}
	defer from.file.Close()
	to, err := unix.Openat(c.into, e.path, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	err = c.copyData(from, to, e.room().Bytes)
	if err := cmp.Or(err, unix.Close(to)); err != nil {
		return err
	}
	e.attr = from.attr
	return c.finish(e)
}

// copyData has room for paid bytes, and takes more if the file needs it.
func (c copier) copyData(from sourceFile, to int, paid int64) error {
	size := from.attr.Size
	t := transfer{from: from, to: to, room: c.room, memory: c.memory, sparse: from.attr.Blocks*512 < size}
	t.paid.Store(paid)
	if size <= chunk && !t.sparse {
		return t.copyChunk(0)
	}
	if err := unix.Ftruncate(to, size); err != nil {
		return err
	}
	// A change to this file must not end the work on the others.
	parts := c.crew.apart()
	defer parts.dismiss()
	for start := int64(0); start < size; {
		first, end, err := t.nextData(start)
		if err != nil {
			return err
		}
		count := int((end - first + chunk - 1) / chunk)
		if err := parts.each(count, func(i int) error { return t.copyChunk(first + int64(i)*chunk) }); err != nil {
			return err
		}
		start = first + int64(count)*chunk
	}
	if size <= chunk {
		return nil
	}
	return from.confirm()
}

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
