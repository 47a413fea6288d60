package cachedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"stagefs/internal/mounts"
)

// ErrRefused marks a wrong choice of cache directory; compare [DiskFault].
var ErrRefused = errors.New("cannot use the cache directory")

// Use is what a cache directory is wanted for. Its paths are resolved, or empty.
type Use struct {
	Origin, Point string
	Sized         bool // the user gave --cache-size
}

// Locate returns dir with its symbolic links resolved. It need not exist.
func Locate(dir string) (string, error) {
	full, err := mounts.Abs(dir)
	if err != nil {
		return "", err
	}
	table, err := mounts.Read()
	if err != nil {
		return "", err
	}
	for path := full; path != "/"; path = filepath.Dir(path) {
		if !table.Holder(path).IsStagefs() && plantedLink(path) {
			return "", refuse(dir, "%s is a symbolic link that another user made", path)
		}
	}
	return table.Resolve(full)
}

// plantedLink spots a link that someone else put in a shared folder such as /var/tmp.
func plantedLink(path string) bool {
	link, err := os.Lstat(path)
	if err != nil || link.Mode()&fs.ModeSymlink == 0 || ownerOf(link) == 0 || ownerOf(link) == os.Geteuid() {
		return false
	}
	parent, err := os.Stat(filepath.Dir(path))
	return err != nil || ownerOf(parent) != ownerOf(link)
}

// Check locates dir, and refuses a place where a cache would do harm. It creates nothing.
func Check(dir string, use Use) (string, error) {
	dir, err := Locate(dir)
	if err != nil {
		return "", err
	}
	table, err := mounts.Read()
	if err != nil {
		return "", err
	}
	switch disk := table.Holder(dir); {
	case use.Origin != "" && mounts.Within(dir, use.Origin):
		return "", refuse(dir, "it is inside the origin %s", use.Origin)
	case use.Origin != "" && mounts.Within(use.Origin, dir):
		return "", refuse(dir, "it holds the origin %s", use.Origin)
	case use.Point != "" && mounts.Within(dir, use.Point):
		return "", refuse(dir, "the mount on %s would hide it", use.Point)
	case disk.Remote():
		return "", refuse(dir, "it is on network storage or FUSE (%s on %s), not on a local disk", disk.Type, disk.Point)
	case slices.Contains([]string{"/tmp", "/var/tmp", "/dev/shm"}, dir):
		return "", refuse(dir, "all users share it, and the cache needs a folder of its own such as %s/stagefs-%d", dir, os.Geteuid())
	case disk.InMemory() && !use.Sized:
		return "", fmt.Errorf("%w %s: it is on a %s, so cached data would take the job's memory. "+
			"Choose a local disk with --cache-dir, or say how much it may take with --cache-size", ErrRefused, dir, disk.Type)
	}
	return dir, nil
}

func refuse(dir, format string, arguments ...any) error {
	return fmt.Errorf("%w %s: %w. Choose another with --cache-dir", ErrRefused, dir, fmt.Errorf(format, arguments...))
}

// failed is refuse for a system call's error.
func failed(dir string, err error) error {
	if path, ok := errors.AsType[*fs.PathError](err); ok && path.Path == dir {
		err = path.Err
	}
	if DiskFault(err) {
		return fmt.Errorf("the disk of the cache directory %s is unusable: %w", dir, err)
	}
	return refuse(dir, "%w", err)
}

// DiskFault says whether err comes from a disk that is full, read-only or dead, rather than
// from a wrong choice of directory. A mount can go ahead without such a disk.
func DiskFault(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{
		syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO, syscall.EUCLEAN, syscall.EBADMSG,
		syscall.ENODEV, syscall.ENXIO, syscall.ESHUTDOWN,
	}, errno)
}

func ownerOf(info fs.FileInfo) int {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return -1
	}
	return int(stat.Uid)
}
