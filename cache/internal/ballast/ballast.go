// Package ballast holds disk blocks in preallocated files, so that nobody else can take them.
//
// A ballast is one file, unless ulimit -f is too small for that. Further pieces then lie beside
// it, named NAME.1, NAME.2 and so on, where the next process finds them again.
package ballast

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"stagefs/internal/base/descriptor"
)

// maxPieces bounds the files of one ballast. If they cannot hold it within ulimit -f, each gets
// blocks past its end, which the limit does not count but which can only be freed all at once.
const maxPieces = 64

var errUnsupported = errors.New("that disk cannot preallocate")

// Ballast is not safe for concurrent use. Its methods wait for the disk without a limit.
type Ballast struct {
	first     int
	path      string // of the first piece
	sizeLimit int64
	pieceSize int64
	pieces    []int64 // what each holds
}

// New takes over the first piece's descriptor. most is the largest size that will be asked for.
func New(first int, most, sizeLimit int64) *Ballast {
	return &Ballast{first: first, sizeLimit: sizeLimit, pieceSize: max(sizeLimit, most/maxPieces+1)}
}

// Scan finds out what the pieces hold. It must come before any other method.
func (b *Ballast) Scan() {
	b.pieces = []int64{heldBy(b.first)}
	b.path, _ = os.Readlink(descriptor.Path(b.first))
	for b.path != "" {
		fd, err := b.open(len(b.pieces), unix.O_RDONLY)
		if err != nil {
			break
		}
		b.pieces = append(b.pieces, heldBy(fd))
		_ = unix.Close(fd)
	}
}

func heldBy(fd int) int64 {
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st)
	if st.Size > 0 {
		return st.Size
	}
	return st.Blocks * 512
}

// Held is the ballast's size.
func (b *Ballast) Held() (bytes int64) {
	for _, held := range b.pieces {
		bytes += held
	}
	return bytes
}

// Resize grows or shrinks the ballast, from its last piece.
func (b *Ballast) Resize(size int64) error {
	change := size - b.Held()
	for piece := len(b.pieces) - 1; change < 0 && piece >= 0; piece-- {
		cut := min(-change, b.pieces[piece])
		if err := b.resizePiece(piece, b.pieces[piece]-cut); err != nil {
			return err
		}
		change += cut
	}
	for piece := 0; change > 0; piece++ {
		if piece == len(b.pieces) {
			b.pieces = append(b.pieces, 0)
		}
		extra := min(change, max(0, b.pieceSize-b.pieces[piece]))
		if err := b.resizePiece(piece, b.pieces[piece]+extra); err != nil {
			return err
		}
		change -= extra
	}
	return nil
}

// fileLimitAttribute is where the first piece keeps the number of inodes that go with the blocks.
const fileLimitAttribute = "user.stagefs.files"

// SetFileLimit leaves a number of inodes for the next process, if the disk has extended attributes.
func (b *Ballast) SetFileLimit(files int64) {
	_ = unix.Fsetxattr(b.first, fileLimitAttribute, strconv.AppendInt(nil, files, 10), 0)
}

// FileLimit is what SetFileLimit left, or 0.
func (b *Ballast) FileLimit() int64 {
	text := make([]byte, 20)
	n, err := unix.Fgetxattr(b.first, fileLimitAttribute, text)
	if err != nil {
		return 0
	}
	files, _ := strconv.ParseInt(string(text[:n]), 10, 64)
	return files
}

// Sync waits until freed blocks can be used: the file system's journal must record them first.
func (b *Ballast) Sync() { _ = unix.Fsync(b.first) }

// Close gives all blocks back.
func (b *Ballast) Close() {
	_ = b.Resize(0)
	_ = unix.Close(b.first)
}

func (b *Ballast) open(piece, flags int) (int, error) {
	if b.path == "" {
		return -1, unix.EFBIG
	}
	return unix.Open(b.path+"."+strconv.Itoa(piece), flags|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0o600)
}

func (b *Ballast) resizePiece(piece int, size int64) (err error) {
	if size == b.pieces[piece] {
		return nil
	}
	fd := b.first
	if piece > 0 {
		fd, err = b.open(piece, unix.O_RDWR|unix.O_CREAT)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
	}
	err = b.allocate(fd, size)
	for errors.Is(err, unix.EINTR) {
		err = b.allocate(fd, size)
	}
	b.pieces[piece] = heldBy(fd)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return errUnsupported
	}
	return err
}

// allocate leaves a piece either with its size as its length, or empty with its blocks past the end.
func (b *Ballast) allocate(fd int, size int64) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	pastTheEnd := size > b.sizeLimit
	switch {
	case size <= st.Size:
		return unix.Ftruncate(fd, size)
	case pastTheEnd && st.Size > 0, size < heldBy(fd):
		// Blocks past the end need an empty file, and can only be freed all at once.
		if err := unix.Ftruncate(fd, 0); err != nil {
			return err
		}
		st.Size = 0
	}
	if pastTheEnd {
		return unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, size)
	}
	return unix.Fallocate(fd, 0, st.Size, size-st.Size)
}
