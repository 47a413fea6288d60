package cache

import (
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"stagefs/internal/descriptor"
)

// shelves is the number of directories that the files are spread over.
const shelves = 16

var (
	errTampered = errors.New("it was changed by another program")
	errNoDir    = errors.New("the cache directory is gone")
)

func shelfName(shelf uint64) string { return "data/" + strconv.FormatUint(shelf, 16) }

func fileName(id uint64) string { return shelfName(id%shelves) + "/" + strconv.FormatUint(id, 16) }

// stamp is the mtime that we give an entry's file after every write. It lies in the past, so
// any other program's write moves it, however coarse the clock.
func stamp(id uint64) unix.Timespec { return unix.Timespec{Sec: int64(id/1e6) - 2} }

// inDir runs f with the cache directory.
func (c *Cache) inDir(f func(dir int) error) error {
	c.mu.Lock()
	dir := c.dir
	if dir == nil {
		c.mu.Unlock()
		return errNoDir
	}
	dir.Hold()
	c.mu.Unlock()
	defer dir.Release()
	return f(dir.N)
}

func (c *Cache) openFile(id uint64, flags int) (fd int, err error) {
	flags |= unix.O_CLOEXEC | unix.O_NOFOLLOW | unix.O_NONBLOCK // A killed daemon may still have a lease.
	name := fileName(id)
	err = c.inDir(func(dir int) error {
		fd, err = unix.Openat(dir, name, flags, 0o600)
		if errors.Is(err, unix.ENOENT) && flags&unix.O_CREAT != 0 {
			for _, parent := range []string{"data", path.Dir(name)} {
				if err := unix.Mkdirat(dir, parent, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
					return err
				}
			}
			fd, err = unix.Openat(dir, name, flags, 0o600)
		}
		return err
	})
	return fd, err
}

func (c *Cache) unlink(id uint64) error {
	err := c.inDir(func(dir int) error { return unix.Unlinkat(dir, fileName(id), 0) })
	if errors.Is(err, unix.ENOENT) || errors.Is(err, errNoDir) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EISDIR) {
		return nil
	}
	return err
}

// fileOf returns a held entry's file, of which there is one descriptor at a time; see lease.go.
func (c *Cache) fileOf(e *entry, u *use) (*descriptor.FD, error) {
	u.opening.Lock()
	defer u.opening.Unlock()
	if fd := u.file.Get(); fd != nil {
		return fd, nil
	}
	flags := unix.O_RDWR
	if complete, _ := c.completion(e); complete {
		flags = unix.O_RDONLY
	}
	n, err := c.openFile(e.id, flags)
	if err != nil {
		return nil, err
	}
	fd := descriptor.New(n)
	u.file.Set(fd)
	return fd, nil
}

func (c *Cache) completion(e *entry) (complete bool, ctime int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return e.partial == nil, e.ctime
}

// check tells whether an entry's file is as we left it. The caller holds use.writing.
func (c *Cache) check(fd int, e *entry) error {
	complete, ctime := c.completion(e)
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	if err == nil && (st.Mtim != stamp(e.id) || st.Nlink == 0 ||
		complete && (st.Size != e.version.Size || st.Ctim.Nano() != ctime)) {
		return errTampered
	}
	return err
}

// readable returns a held entry's file, or nil: to a reader, any failure is a miss.
func (c *Cache) readable(it *item, u *use) *descriptor.FD {
	u.writing.RLock() // The file may be just being made.
	fd, err := c.fileOf(&it.Value, u)
	u.writing.RUnlock()
	if err != nil && !passing(err) {
		c.condemn(it, err)
	}
	return fd
}

// intact is check for a reader. Another program's write moves the stamp before it changes any
// byte, so this also vouches for what has been read so far.
func (c *Cache) intact(it *item, u *use, fd int) bool {
	u.writing.RLock()
	err := c.check(fd, &it.Value)
	u.writing.RUnlock()
	if err != nil && !passing(err) {
		c.condemn(it, err)
	}
	return err == nil
}

// passing errors are no fault of the disk or the file.
func passing(err error) bool {
	var errno unix.Errno
	return errors.As(err, &errno) && slices.Contains([]unix.Errno{unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.EINTR, unix.EAGAIN}, errno)
}

func readFull(fd int, dest []byte, off int64) error {
	n, err := unix.Pread(fd, dest, off)
	if err == nil && n < len(dest) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func namesIn(dir int, name string) []string {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	shelf := os.NewFile(uintptr(fd), name)
	defer shelf.Close()
	names, _ := shelf.Readdirnames(0)
	return names
}
