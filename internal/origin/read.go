package origin

import (
	"errors"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/buffers"
)

// Data is what a read gave. Free gives its memory back.
type Data struct {
	Bytes []byte
	After Attr // the file's attributes after the read, if they were asked for
	Free  func()
}

// Check says whether a read is followed by a look at the file's attributes.
type Check int

const (
	// Unchecked reads are an ordinary program's.
	Unchecked Check = iota
	// AsKnown takes the attributes that the origin's client has, which costs no round trip.
	AsKnown
	// AtServer has the client ask again.
	AtServer
)

// Read reads size bytes, or up to the end of the file.
func (f *File) Read(c Caller, off int64, size int, check Check) (Data, error) {
	alone := f.reading.Add(1) == 1
	defer f.reading.Add(-1)
	return ask(f.origin, c, reads, Target{File: f}, func(fd int) (data Data, err error) {
		buf, free := buffers.Borrow(size) // Not the caller's, because an abandoned call may touch it at any later time.
		got := 0
		measured := f.origin.Speed.begin(size)
		if check != Unchecked {
			request(fd, off, int64(size), alone)
		}
		for n := 1; n > 0 && got < size && err == nil; got += max(n, 0) {
			n, err = unix.Pread(fd, buf[got:], off+int64(got))
		}
		measured(got)
		if err == nil && check != Unchecked {
			data.After, err = statx(fd, check == AtServer || got < size)
			if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // Before Linux 4.11, or under seccomp.
				data.After, err = fstat(fd)
			}
			// These bytes are about to be in the mount's pages too, and the job needs its memory.
			_ = unix.Fadvise(fd, off, int64(got), unix.FADV_DONTNEED)
		}
		endedEarly := got < size && off+int64(got) < data.After.Size
		if endedEarly && f.origin.sshfs { // That is how a read ends if the connection breaks under it.
			err = unix.EIO
		}
		if f.mayHaveDied(err, check) {
			f.cell.Drop() // The next try opens the file again.
		}
		if err != nil {
			free()
			return Data{}, err
		}
		data.Bytes, data.Free = buf[:got], free
		return data, nil
	})
}

// mayHaveDied reports whether a read's error may outlast the outage, on this descriptor alone. GlusterFS
// opens a file at its first read, and repeats that open's ENOTCONN until the descriptor is closed. sshfs
// gives EIO once it has reconnected. Its inode numbers do not show that the path has another file by then,
// so there only a read that checks the version can take a new descriptor.
func (f *File) mayHaveDied(err error, check Check) bool {
	if err == nil || f.writable() || f.origin.config.Type != unix.FUSE_SUPER_MAGIC {
		return false
	}
	if f.origin.sshfs {
		return errors.Is(err, unix.EIO) && check != Unchecked
	}
	return errors.Is(err, unix.ENOTCONN)
}

// request has the origin's client fetch all of a range at once, and nothing beyond it: its own
// read-ahead would fetch again what a neighbouring chunk's read is fetching.
//
// One request seldom fills a link. So a read that is alone on its file, which a program is likely to
// be waiting for, goes out in parts. Reads that overlap fill the link as they are, with fewer requests.
func request(fd int, off, size int64, alone bool) {
	const (
		step = 128 << 10 // One call is cut off at the client's read-ahead size, which is at least this.
		part = 2 * step
	)
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM)
	for at := int64(0); size > step && at < size; at += step {
		length := size - at
		if alone {
			length = min(length, part-at%part)
		}
		_ = unix.Fadvise(fd, off+at, length, unix.FADV_WILLNEED)
	}
}

// FindRegion finds the next data or hole. It moves the offset, so it is not for a file that is appended to.
func (f *File) FindRegion(c Caller, off int64, whence int) (int64, error) {
	return ask(f.origin, c, reads, Target{File: f}, func(fd int) (int64, error) { return unix.Seek(fd, off, whence) })
}
