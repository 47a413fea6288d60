package cachedir

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
)

// Refusal is the error for a wrong choice of cache directory; compare [DiskFault].
type Refusal struct {
	Cause error  // names the directory
	Fix   string // a sentence, without its full stop
}

func (r Refusal) Error() string { return r.Cause.Error() + ". " + r.Fix }

func (r Refusal) Unwrap() error { return r.Cause }

// Refuse turns dir down for the reason that format gives.
func Refuse(dir, format string, arguments ...any) Refusal {
	return Refusal{
		Cause: fmt.Errorf("cannot use the cache directory %s: %w", dir, fmt.Errorf(format, arguments...)),
		Fix:   "Choose another with --cache-dir",
	}
}

// failed blames a system call's error on the disk, or on the choice of directory.
func failed(dir string, err error) error {
	if path, ok := errors.AsType[*fs.PathError](err); ok && path.Path == dir {
		err = path.Err
	}
	if DiskFault(err) {
		return fmt.Errorf("the disk of the cache directory %s is unusable: %w", dir, err)
	}
	return Refuse(dir, "%w", err)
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
