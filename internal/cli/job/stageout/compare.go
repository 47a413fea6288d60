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
