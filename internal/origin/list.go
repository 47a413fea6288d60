package origin

import (
	"bytes"
	"encoding/binary"
	"io"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/buffers"
)

// DirEntry is one name in a directory.
type DirEntry struct {
	Name string
	Ino  uint64
	Kind uint32 // S_IFMT bits, or 0 where the origin does not say
}

// List opens and reads the directory at a path.
func (o *Origin) List(c Caller, path Path) ([]DirEntry, error) {
	opened, err := o.Open(c, Target{Path: path}, unix.O_RDONLY|unix.O_DIRECTORY, Mode{})
	if err != nil {
		return nil, err
	}
	defer opened.File.Close()
	return opened.File.List(c)
}

// List reads a whole directory, without "." and "..".
func (f *File) List(c Caller) (all []DirEntry, err error) {
	err = f.ListParts(c, func(part []DirEntry) { all = append(all, part...) })
	return all, err
}

// ListParts is List for a caller that takes a part at a time. Each part is a call of its own,
// so that a directory which is only large is not taken for an outage.
func (f *File) ListParts(c Caller, found func([]DirEntry)) error {
	type part struct {
		entries []DirEntry
		next    int64
		end     bool
	}
	for next := int64(0); ; {
		from := next
		got, err := ask(f.origin, c, reads, Target{File: f}, func(fd int) (p part, err error) {
			buf, free := buffers.Borrow(32 << 10)
			defer free()
			f.writing.Lock()
			defer f.writing.Unlock()
			// Seeking to where it already is would make some clients start over.
			if at, _ := unix.Seek(fd, 0, io.SeekCurrent); at != from {
				if _, err := unix.Seek(fd, from, io.SeekStart); err != nil {
					return p, err
				}
			}
			n, err := unix.Getdents(fd, buf)
			p.entries, p.next = parseDirents(buf[:max(n, 0)])
			p.end = n == 0
			return p, err
		})
		if err != nil || got.end {
			return err
		}
		found(got.entries)
		next = got.next
	}
}

// parseDirents reads linux_dirent64 records, and the offset that follows the last.
func parseDirents(buf []byte) (entries []DirEntry, next int64) {
	const nameAt = 19
	for len(buf) > nameAt {
		size := int(binary.NativeEndian.Uint16(buf[16:]))
		name, _, _ := bytes.Cut(buf[nameAt:size], []byte{0})
		if string(name) != "." && string(name) != ".." {
			entries = append(entries, DirEntry{string(name), binary.NativeEndian.Uint64(buf), uint32(buf[18]) << 12})
		}
		next, buf = int64(binary.NativeEndian.Uint64(buf[8:])), buf[size:]
	}
	return entries, next
}
