package origin

import (
	"errors"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

var hasOpenat2 = sync.OnceValue(func() bool {
	fd, err := unix.Openat2(unix.AT_FDCWD, "/", &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC})
	return err == nil && unix.Close(fd) == nil
})

// open opens name under root without following any symbolic link.
func open(root int, name string, flags int, mode uint32) (fd int, err error) {
	flags |= unix.O_NOFOLLOW | unix.O_CLOEXEC
	if hasOpenat2() && len(name) < unix.PathMax {
		fd, err = unix.Openat2(root, name, &unix.OpenHow{
			Flags: uint64(flags), Mode: uint64(mode & 0o7777), Resolve: unix.RESOLVE_NO_SYMLINKS,
		})
	} else {
		fd, err = walk(root, name, flags, mode)
	}
	// The kernel resolves links before it asks us, so this one is newer than the request.
	if errors.Is(err, unix.ELOOP) {
		err = ErrChanged
	}
	return fd, err
}

func walk(root int, name string, flags int, mode uint32) (int, error) {
	first, rest, deeper := strings.Cut(name, "/")
	if !deeper {
		return unix.Openat(root, name, flags, mode)
	}
	dir, err := unix.Openat(root, first, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	return walk(dir, rest, flags, mode)
}

// Target is a file to act on: an open one if File is set, or else the one at Path.
type Target struct {
	Path Path
	File *File
}

// with runs f with a descriptor of the target, which may be an O_PATH one.
func (t Target) with(root int, f func(fd int) error) error {
	if t.File != nil {
		return t.File.with(root, f)
	}
	return t.Path.with(root, f)
}

// ask is call for a question about a target.
func ask[T any](o *Origin, c Caller, e effect, t Target, f func(fd int) (T, error)) (T, error) {
	return call(o, c, operation[T]{effect: e, file: t.key(), run: func(root int, _ bool) (value T, err error) {
		err = t.with(root, func(fd int) error {
			value, err = f(fd)
			return err
		})
		return value, err
	}})
}

// Missing reports whether err says that a path no longer leads where it did.
func Missing(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, ErrChanged)
}
