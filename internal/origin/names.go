package origin

import (
	"errors"

	"golang.org/x/sys/unix"

	"stagefs/internal/descriptor"
)

// makeName runs create and returns the attributes of what it made.
func (o *Origin) makeName(c Caller, path string, create func(root, dir int, name string) error) (Attr, error) {
	return call(o, c, operation[Attr]{effect: changes, run: func(root int, again bool) (attr Attr, err error) {
		err = inParent(root, path, func(dir int, name string) error {
			if err := create(root, dir, name); err != nil && (!again || !errors.Is(err, unix.EEXIST)) {
				return err
			}
			attr, err = statAt(dir, name)
			return err
		})
		return attr, err
	}})
}

// Mkdir makes a directory.
func (o *Origin) Mkdir(c Caller, path string, mode Mode) (Attr, error) {
	return o.makeName(c, path, func(_, dir int, name string) error {
		return mode.apply(func(bits uint32) error { return unix.Mkdirat(dir, name, bits) })
	})
}

// Mknod makes a FIFO, socket, device or empty file.
func (o *Origin) Mknod(c Caller, path string, mode Mode, rdev uint32) (Attr, error) {
	return o.makeName(c, path, func(_, dir int, name string) error {
		return mode.apply(func(bits uint32) error { return unix.Mknodat(dir, name, bits, int(rdev)) })
	})
}

// Symlink makes a symbolic link.
func (o *Origin) Symlink(c Caller, path, target string) (Attr, error) {
	return o.makeName(c, path, func(_, dir int, name string) error { return unix.Symlinkat(target, dir, name) })
}

// Link gives the target another name.
func (o *Origin) Link(c Caller, t Target, path string) (Attr, error) {
	return o.makeName(c, path, func(root, dir int, name string) error {
		return t.with(root, func(fd int) error {
			return unix.Linkat(unix.AT_FDCWD, descriptor.Path(fd), dir, name, unix.AT_SYMLINK_FOLLOW)
		})
	})
}

// Remove is unlinkat.
func (o *Origin) Remove(c Caller, path string, flags int) error {
	return do(o, c, changes, func(root int, again bool) error {
		err := inParent(root, path, func(dir int, name string) error { return unix.Unlinkat(dir, name, flags) })
		if again && errors.Is(err, unix.ENOENT) {
			return nil
		}
		return err
	})
}

// Publish renames a finished save into place. With exclusive, a file that is there gives EEXIST.
func (o *Origin) Publish(c Caller, from, to string, ino uint64, exclusive bool) error {
	if !exclusive {
		return o.Rename(c, from, to, 0, ino)
	}
	err := o.Rename(c, from, to, unix.RENAME_NOREPLACE, ino)
	if !errors.Is(err, unix.EINVAL) {
		return err
	}
	// NFS has no such flag, but there a link is as exclusive.
	there, err := o.Link(c, Target{Path: from}, to)
	switch {
	case err == nil && there.Ino != ino:
		return unix.EEXIST
	case err == nil:
		return o.Remove(c, from, 0)
	case errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.ENOSYS):
		return o.Rename(c, from, to, 0, ino)
	}
	return err
}

// Rename is renameat2. The inode number of the file that moves tells a repeat whether it has.
func (o *Origin) Rename(c Caller, from, to string, flags uint, ino uint64) error {
	return do(o, c, changes, func(root int, again bool) error {
		return inParent(root, from, func(fromDir int, fromName string) error {
			return inParent(root, to, func(toDir int, toName string) error {
				arrived := func() bool {
					there, err := statAt(toDir, toName)
					return err == nil && there.Ino == ino
				}
				if again {
					// A dead daemon's rename may still be running. This waits for the directory's lock.
					if _ = unix.Unlinkat(toDir, ".stagefs-no-such-name", unix.AT_REMOVEDIR); arrived() {
						return nil
					}
				}
				err := rename(fromDir, fromName, toDir, toName, flags)
				if err != nil && again && arrived() {
					return nil
				}
				return err
			})
		})
	})
}

func rename(fromDir int, from string, toDir int, to string, flags uint) error {
	if flags == 0 {
		return unix.Renameat(fromDir, from, toDir, to)
	}
	err := unix.Renameat2(fromDir, from, toDir, to, flags)
	if errors.Is(err, unix.ENOSYS) {
		return unix.EINVAL
	}
	return err
}
