// Package ballast holds disk blocks in a preallocated file, so that nobody else can take them.
//
// If `ulimit -f` is too small for the file, it stays empty and has its blocks past its end, which
// the limit does not count. Such blocks can only be freed all at once.
package ballast

import (
	"errors"
	"math"
	"strconv"

	"golang.org/x/sys/unix"
)

var errUnsupported = errors.New("that disk cannot preallocate")

// Ballast is not safe for concurrent use. Its methods wait for the disk without a limit.
type Ballast struct {
	fd        int
	sizeLimit int64
	most      int64 // what the file system lets it hold
}

// New takes over the file's descriptor, with whatever an earlier process left in it.
func New(fd int, sizeLimit int64) *Ballast {
	return &Ballast{fd: fd, sizeLimit: sizeLimit, most: math.MaxInt64}
}

// Held is the ballast's size.
func (b *Ballast) Held() int64 {
	var st unix.Stat_t
	_ = unix.Fstat(b.fd, &st)
	return heldBy(&st)
}

func heldBy(st *unix.Stat_t) int64 {
	if st.Size > 0 {
		return st.Size
	}
	return st.Blocks * 512
}

// Resize grows or shrinks the ballast. On a tmpfs, which applies `ulimit -f` past a file's end too,
// it holds no more than that limit.
func (b *Ballast) Resize(size int64) error {
	for {
		switch err := b.allocate(min(size, b.most)); {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EFBIG) && b.most > b.sizeLimit:
			b.most = b.sizeLimit
		case errors.Is(err, unix.EOPNOTSUPP):
			return errUnsupported
		default:
			return err
		}
	}
}

// fileLimitAttribute is where the file keeps the number of inodes that go with the blocks.
const fileLimitAttribute = "user.stagefs.files"

// SetFileLimit leaves a number of inodes for the next process, if the disk has extended attributes.
func (b *Ballast) SetFileLimit(files int64) {
	_ = unix.Fsetxattr(b.fd, fileLimitAttribute, strconv.AppendInt(nil, files, 10), 0)
}

// FileLimit is what SetFileLimit left, or 0.
func (b *Ballast) FileLimit() int64 {
	text := make([]byte, 20)
	n, err := unix.Fgetxattr(b.fd, fileLimitAttribute, text)
	if err != nil {
		return 0
	}
	files, _ := strconv.ParseInt(string(text[:n]), 10, 64)
	return files
}

// Sync waits until freed blocks can be used: the file system's journal must record them first.
func (b *Ballast) Sync() { _ = unix.Fsync(b.fd) }

// Close gives all blocks back.
func (b *Ballast) Close() {
	_ = b.Resize(0)
	_ = unix.Close(b.fd)
}

// allocate leaves the file either with its size as its length, or empty with its blocks past the end.
func (b *Ballast) allocate(size int64) error {
	var st unix.Stat_t
	if err := unix.Fstat(b.fd, &st); err != nil {
		return err
	}
	pastTheEnd := size > b.sizeLimit
	switch {
	case size <= st.Size:
		return unix.Ftruncate(b.fd, size)
	case pastTheEnd && st.Size > 0, size < heldBy(&st):
		if err := unix.Ftruncate(b.fd, 0); err != nil {
			return err
		}
		st.Size = 0
	}
	if pastTheEnd {
		return unix.Fallocate(b.fd, unix.FALLOC_FL_KEEP_SIZE, 0, size)
	}
	return unix.Fallocate(b.fd, 0, st.Size, size-st.Size)
}
