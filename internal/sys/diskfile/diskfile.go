// Package diskfile writes the files of a tree on the local disk, and keeps their holes.
package diskfile

import (
	"bytes"
	"io"
	"slices"

	"golang.org/x/sys/unix"
)

// BlockSize is the usual size of a disk's blocks, and so the least run of zeros that can be a hole.
const BlockSize = 4096

var zeros [BlockSize]byte

// WholeBlocks is the room that so many bytes of a file take.
func WholeBlocks(size int64) int64 { return (size + BlockSize - 1) / BlockSize * BlockSize }

// IsZero reports whether a block, or a part of one, is all zeros.
func IsZero(block []byte) bool { return bytes.Equal(block, zeros[:len(block)]) }

// WriteNonzero gives write the data between the blocks that are all zeros. Some of those runs are empty.
func WriteNonzero(data []byte, offset int64, write func(data []byte, offset int64) error) error {
	start, end := 0, 0 // of the data that has yet to be written
	for block := range slices.Chunk(data, BlockSize) {
		if IsZero(block) {
			if err := write(data[start:end], offset+int64(start)); err != nil {
				return err
			}
			start = end + len(block)
		}
		end += len(block)
	}
	return write(data[start:], offset+int64(start))
}

// WriteAt writes all of data.
func WriteAt(fd int, data []byte, offset int64) error {
	for len(data) > 0 {
		n, err := unix.Pwrite(fd, data, offset)
		if err == nil && n == 0 {
			err = io.ErrShortWrite
		}
		if err != nil {
			return err
		}
		data = data[n:]
		offset += int64(n)
	}
	return nil
}

// SetMtime sets the modification time of a name in a directory, and follows no link.
func SetMtime(dir int, name string, mtime unix.Timespec) error {
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}, unix.AT_SYMLINK_NOFOLLOW)
}
