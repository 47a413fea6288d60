package origin

import (
	"bytes"
	"io"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

// Appended says how many bytes were appended, and where the file ended after them.
type Appended struct {
	N   int
	End int64
}

// Append adds data at the end that the origin sees, exactly once.
//
// The descriptor's offset is shared with the keeper's duplicate, so it outlives the server. It is
// set to zero before the append, and armed is called. A repeat for which wasArmed is set finds
// it moved if, and only if, the append took place.
func (f *File) Append(c Caller, data []byte, wasArmed bool, armed func()) (Appended, error) {
	end := make(chan int64, 1)
	n, err := f.write(c, data, true, func(fd int, data []byte) (n int, err error) {
		var at int64
		if wasArmed {
			at, err = unix.Seek(fd, 0, io.SeekCurrent)
		} else if _, err = unix.Seek(fd, 0, io.SeekStart); err == nil {
			armed()
			wasArmed = true
		}
		switch {
		case err != nil:
		case at > 0:
			n = landed(fd, data, at)
		default:
			n, err = unix.Write(fd, data)
			at, _ = unix.Seek(fd, 0, io.SeekCurrent)
		}
		if err == nil {
			end <- at
		}
		return n, err
	})
	if err != nil {
		return Appended{}, err
	}
	return Appended{n, <-end}, nil
}

// landed says how much of data ends at the offset at. SIGKILL can cut a write short, but
// only between pages.
func landed(fd int, data []byte, at int64) int {
	const page = 4096
	if at%page != 0 {
		return len(data)
	}
	reader, err := unix.Open(descriptor.Path(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return len(data)
	}
	defer unix.Close(reader)
	tail := make([]byte, min(at, int64(len(data))))
	if n, _ := unix.Pread(reader, tail, at-int64(len(tail))); n == len(tail) {
		for ; len(tail) > 0; tail = tail[1:] {
			if bytes.HasPrefix(data, tail) {
				return len(tail)
			}
		}
	}
	return len(data)
}
