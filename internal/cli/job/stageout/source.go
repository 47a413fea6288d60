package stageout

import (
	"bytes"
	"cmp"
	"errors"
	"hash/maphash"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	// chunkSize is the largest request that most network file systems take.
	chunkSize = 1 << 20
	readFlags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
)

// errChanged means that a file or a name has changed under a round. The next round finds it again.
var errChanged = errors.New("it changed while it was being copied")

// source is one version of a local file. Once it is open, the job may rename or remove the file.
type source struct {
	path    string
	version version
	growing bool // the job may add to it; only its first version.size bytes count

	file   *os.File // nil until it is opened
	frozen bool     // file is a private copy
}

// open fails with errChanged unless the path still has the version.
func (s *source) open() error {
	if s.file != nil {
		return nil
	}
	fd, err := unix.Open(s.path, readFlags, 0)
	if isAnyOf(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP) {
		return errChanged
	}
	if err != nil {
		return err
	}
	s.file = os.NewFile(uintptr(fd), s.path)
	return s.check()
}

func (s *source) close() {
	_ = s.file.Close()
	s.file = nil
	s.frozen = false
}

// check leaves the ctime out, which a rename or an unlink moves too.
func (s *source) check() error {
	if s.frozen {
		return nil
	}
	found, err := versionAt(int(s.file.Fd()), "")
	same := found.size == s.version.size && found.mtime == s.version.mtime
	hasGrown := s.growing && found.size >= s.version.size
	if err == nil && (found.identity != s.version.identity || !same && !hasGrown) {
		return errChanged
	}
	return err
}

// freeze takes a private copy beside the layer, of a file that the job would rewrite before it has
// left. If the disk has no room for that, the file itself is read after all.
func (s *source) freeze(layer string) error {
	if err := s.open(); err != nil || s.frozen {
		return err
	}
	frozen, err := os.CreateTemp(filepath.Dir(layer), "frozen")
	if err != nil {
		return nil
	}
	_ = os.Remove(frozen.Name())
	_, err = s.read(s.version.size, func(offset int64, data []byte) error {
		_, err := frozen.WriteAt(data, offset)
		return err
	})
	if err = cmp.Or(err, frozen.Truncate(s.version.size)); err != nil {
		_ = frozen.Close()
		return s.check()
	}
	_ = s.file.Close()
	s.file = frozen
	s.frozen = true
	return nil
}

// checksum stands for the first bytes of a file. It is the same whether zeros are written or are holes.
type checksum uint64

var seed = maphash.MakeSeed()

// read passes the data among the file's first size bytes to use, which may be nil. It skips holes.
// It fails with errChanged before it passes on anything of another version.
func (s *source) read(size int64, use func(offset int64, data []byte) error) (sum checksum, err error) {
	if err := s.open(); err != nil {
		return 0, err
	}
	buffer := make([]byte, min(chunkSize, size))
	for offset := s.seek(0, unix.SEEK_DATA, size); offset < size; offset = s.seek(offset, unix.SEEK_DATA, size) {
		start := offset - offset%chunkSize
		chunk := buffer[:min(chunkSize, size-start)]
		_, readErr := s.file.ReadAt(chunk, start)
		if errors.Is(readErr, io.EOF) {
			readErr = errChanged
		}
		if err := cmp.Or(s.check(), readErr); err != nil {
			return 0, err
		}
		sum += checksumOf(start, chunk)
		end := start + int64(len(chunk))
		for use != nil && offset < end {
			hole := max(s.seek(offset, unix.SEEK_HOLE, end), offset+1)
			if err := use(offset, chunk[offset-start:hole-start]); err != nil {
				return 0, err
			}
			offset = s.seek(hole, unix.SEEK_DATA, end)
		}
		offset = end
	}
	return sum, s.check()
}

func checksumOf(offset int64, chunk []byte) checksum {
	data := bytes.TrimRight(chunk, "\x00")
	if len(data) == 0 {
		return 0
	}
	return checksum(maphash.Comparable(seed, [2]uint64{uint64(offset), maphash.Bytes(seed, data)}))
}

// seek finds the next data or the next hole, up to limit. A disk that cannot tell has data everywhere.
func (s *source) seek(offset int64, whence int, limit int64) int64 {
	found, err := s.file.Seek(offset, whence)
	switch {
	case err == nil:
		return min(found, limit)
	case whence == unix.SEEK_DATA && !errors.Is(err, unix.ENXIO):
		return offset
	}
	return limit
}

// hasHoleAfter must follow open.
func (s *source) hasHoleAfter(offset int64) bool {
	return s.seek(offset, unix.SEEK_HOLE, s.version.size) < s.version.size
}

// has reports whether the file has those bytes at the offset. It must follow open.
func (s *source) has(offset int64, data []byte) bool {
	own := make([]byte, len(data))
	_, err := s.file.ReadAt(own, offset)
	return err == nil && bytes.Equal(own, data)
}
