package stageout

import (
	"cmp"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// continues reports whether the destination's file is the first part of a local one, or all of it.
func (r *round) continues(c *change, earlier delivery) (bool, error) {
	there, size := c.there, c.version.size
	if !there.IsRegular() || !c.version.isRegular() || there.Size > size {
		return false, nil
	}
	if err := c.open(); err != nil {
		return false, err
	}
	defer r.letGo(c)
	grows := there.Size < size
	sameTime := time.Duration(there.Mtime).Truncate(time.Second) == time.Duration(c.version.mtime).Truncate(time.Second)
	// Other names of the file there must not change with it, unless they are names of the local one too.
	isSameFile := earlier.local.identity == c.version.identity
	isShared := !isSameFile && (earlier.local.isRegular() || there.Nlink > 1 && (grows || !sameTime))
	cannotAppend := r.atomic.Match(filepath.Base(c.path)) || there.Mode&unix.S_IWUSR == 0 ||
		there.Size == 0 && !c.isLog && !c.growing || c.hasHoleAfter(there.Size)
	switch {
	case isShared, grows && cannotAppend:
		return false, nil
	case earlier.summed && sameContent(earlier.there, there):
		sum, err := c.read(there.Size, r.keepBeating)
		return sum == earlier.sum, err
	case !grows && !sameTime && !r.isForeign(c, c.path, there): // It is rewritten, so reading the old one would be wasted.
		return false, nil
	}
	return r.sameBytes(c)
}

// keepBeating keeps the reading of a large local file from passing for a stall.
func (r *round) keepBeating(int64, []byte) error { return r.remote.goOn() }

// sameBytes compares the destination's file with the start of the local one. Two checkpoints
// may begin alike, so it looks at the end first.
func (r *round) sameBytes(c *change) (bool, error) {
	old, err := r.remote.open(c.target, unix.O_RDONLY)
	if err != nil {
		if isRefusal(err) {
			return false, nil
		}
		return false, err
	}
	defer old.File.Close()
	for end, step := c.there.Size, int64(pointerSize); end > 0; end, step = end-step, chunkSize {
		start := max(0, end-step)
		data, err := old.File.Read(r.remote.Caller, start, int(end-start), origin.Unchecked)
		if err := cmp.Or(err, r.remote.goOn()); err != nil {
			return false, err
		}
		same := int64(len(data.Bytes)) == end-start && c.has(start, data.Bytes)
		data.Free()
		if !same {
			return false, nil
		}
	}
	return true, c.check()
}

// amend appends what the destination lacks of a file, and passes on its mode and its time.
func (r *round) amend(c *change) (err error) {
	defer c.close()
	defer r.remote.meter.AddFile()
	c.result = c.there
	if c.version.size > c.there.Size {
		err = r.append(c)
	} else {
		c.sum, err = c.read(c.version.size, r.keepBeating)
	}
	if err == nil {
		err = r.followChmod(c, named(c.target))
	}
	if err == nil {
		err = r.finishFile(c, named(c.target))
	}
	if err == nil && c.result.Size != c.version.size { // Someone else has appended too. The next round keeps both.
		err = errChanged
	}
	return err
}

// append uses O_APPEND, so that even a race with another job's lines overwrites none.
func (r *round) append(c *change) error {
	opened, err := r.remote.open(c.target, unix.O_WRONLY|unix.O_APPEND)
	if err != nil {
		return err
	}
	defer opened.File.Close()
	from := opened.Attr.Size
	// Another name of the same file may have brought the rest.
	if !sameContent(opened.Attr, c.there) && (from != c.version.size || r.record.isForeign(c.path, opened.Attr)) {
		return errChanged
	}
	c.sum, err = c.read(c.version.size, func(offset int64, data []byte) error {
		fresh := data[min(max(from-offset, 0), int64(len(data))):]
		return r.remote.writeAll(fresh, func(rest []byte, _ int64) (int, error) {
			appended, err := opened.File.Append(r.remote.Caller, rest, false, func() {})
			return appended.N, err
		})
	})
	if err == nil {
		err = r.sync(opened.File)
	}
	if err != nil && !c.isLog { // Half of a record is worse than none.
		_ = r.remote.setAttr(origin.Target{File: opened.File}, origin.Change{Size: &from}, &c.result)
	}
	if err != nil {
		r.recordFailedWrite(c, opened.File)
	}
	return err
}

// recordFailedWrite keeps a file that we have changed in place from passing for someone else's.
func (r *round) recordFailedWrite(c *change, file *origin.File) {
	if there, err := r.remote.Origin.Stat(r.remote.Caller, origin.Target{File: file}); err == nil {
		r.record.set(c.path, delivery{local: c.version, there: there, growing: true})
	}
}

func (r *round) overwrite(c *change) error {
	opened, err := r.remote.open(c.target, unix.O_WRONLY|unix.O_APPEND)
	if err != nil {
		return err
	}
	defer opened.File.Close()
	file := origin.Target{File: opened.File}
	if !sameContent(opened.Attr, c.there) {
		return errChanged
	}
	if _, err := r.remote.Origin.SetAttr(r.remote.Caller, file, origin.Change{Size: new(int64(0))}); err != nil {
		return err
	}
	if err := r.fill(c, opened.File); err != nil {
		r.recordFailedWrite(c, opened.File)
		return err
	}
	return r.finishFile(c, file)
}
