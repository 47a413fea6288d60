package store

import (
	"errors"
	"os"
	"path"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

// Shelves is the number of directories that the cache files are spread over.
const Shelves = 16

// ErrNoDir means that no cache directory is open.
var ErrNoDir = errors.New("the cache directory is gone")

// ShelfName is the path of a shelf within the cache directory.
func ShelfName(shelf uint64) string { return "data/" + strconv.FormatUint(shelf, 16) }

// FileName is the path of a copy's file within the cache directory.
func FileName(id uint64) string { return ShelfName(id%Shelves) + "/" + strconv.FormatUint(id, 16) }

// Identity tells a directory from a later one with the same path. The zero value is no directory.
type Identity struct{ Device, Inode uint64 }

// IdentityOf is the identity of the directory that st describes.
func IdentityOf(st *unix.Stat_t) Identity { return Identity{st.Dev, st.Ino} }

// Dir is the open cache directory, which may be replaced while calls use it. The zero value has none.
type Dir struct {
	mu sync.Mutex
	fd *descriptor.FD
}

// Open makes the directory at path the current one, if accept agrees.
func (d *Dir) Open(path string, accept func(*unix.Stat_t) error) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	var st unix.Stat_t
	err = unix.Fstat(fd, &st)
	if err == nil {
		err = accept(&st)
	}
	if err != nil {
		_ = unix.Close(fd)
		return err
	}
	d.replace(descriptor.New(fd))
	return nil
}

// Close lets go of the directory, once the calls in progress have ended.
func (d *Dir) Close() { d.replace(nil) }

func (d *Dir) replace(fd *descriptor.FD) {
	d.mu.Lock()
	old := d.fd
	d.fd = fd
	d.mu.Unlock()
	if old != nil {
		old.Release()
	}
}

// With runs work with the directory's descriptor.
func (d *Dir) With(work func(dir int) error) error {
	d.mu.Lock()
	fd := d.fd
	if fd != nil {
		fd.Hold()
	}
	d.mu.Unlock()
	if fd == nil {
		return ErrNoDir
	}
	defer fd.Release()
	return work(fd.N)
}

// OpenFile opens a copy's file. It gives EAGAIN instead of waiting for the ledger's lease.
func (d *Dir) OpenFile(id uint64, flags int) (fd int, err error) {
	flags |= unix.O_CLOEXEC | unix.O_NOFOLLOW | unix.O_NONBLOCK
	name := FileName(id)
	err = d.With(func(dir int) error {
		fd, err = unix.Openat(dir, name, flags, 0o600)
		lacksShelf := errors.Is(err, unix.ENOENT) && flags&unix.O_CREAT != 0
		if !lacksShelf {
			return err
		}
		for _, parent := range []string{"data", path.Dir(name)} {
			err := unix.Mkdirat(dir, parent, 0o700)
			if err != nil && !errors.Is(err, unix.EEXIST) {
				return err
			}
		}
		fd, err = unix.Openat(dir, name, flags, 0o600)
		return err
	})
	return fd, err
}

// OpenIfInMemory opens a copy's file for reading, unless that could wait for the disk. Reads through
// it leave the access time alone, since changing that could wait too. It needs Linux 5.12.
func (d *Dir) OpenIfInMemory(id uint64) (fd int, err error) {
	const resolveCached = 0x20
	how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOATIME, Resolve: resolveCached}
	err = d.With(func(dir int) error {
		fd, err = unix.Openat2(dir, FileName(id), &how)
		return err
	})
	return fd, err
}

// Stat describes a name within the directory.
func (d *Dir) Stat(name string) (st unix.Stat_t, err error) {
	err = d.With(func(dir int) error { return unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) })
	return st, err
}

// Names lists a directory within the directory.
func (d *Dir) Names(name string) (names []string, err error) {
	err = d.With(func(dir int) error {
		fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), name)
		defer file.Close()
		names, err = file.Readdirnames(0)
		return err
	})
	return names, err
}

// RemoveIdle removes a copy's file, and reports whether it is gone. A file that any process has
// open or mapped stays, since its blocks would outlast its name. Only a write lease can tell:
// the kernel refuses one while the file is open elsewhere.
func (d *Dir) RemoveIdle(id uint64) (gone bool) {
	fd, err := d.OpenFile(id, unix.O_RDONLY)
	if err == nil {
		defer unix.Close(fd)
		err = LeaseIfIdle(fd)
	}
	if errors.Is(err, unix.EAGAIN) {
		return false
	}
	err = d.With(func(dir int) error { return unix.Unlinkat(dir, FileName(id), 0) })
	return err == nil || errors.Is(err, ErrNoDir) || isOneOf(err, unix.ENOENT, unix.ENOTDIR, unix.EISDIR)
}
