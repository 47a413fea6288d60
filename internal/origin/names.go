package origin

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

// newName is a name that is to be made, in an open directory.
type newName struct {
	root, dir int
	name      string
}

// makeName runs create and returns the attributes of what it made; see [Creation] for looksOurs.
func (o *Origin) makeName(c Caller, path Path, create func(newName) error, looksOurs func(newName) bool) (Attr, error) {
	creation := exclusive{record: c.Creation}
	return call(o, c, operation[Attr]{effect: changes, run: func(root int, _ bool) (attr Attr, err error) {
		err = path.inParent(root, func(dir int, name string) error {
			at := newName{root, dir, name}
			err := creation.try(func() error { return create(at) }, func() bool { return looksOurs(at) })
			if err == nil {
				attr, err = o.attrAt(dir, name)
			}
			return err
		})
		return attr, err
	}})
}

// Mkdir makes a directory.
func (o *Origin) Mkdir(c Caller, path Path, mode Mode) (Attr, error) {
	create := func(at newName) error {
		return mode.apply(func(bits uint32) error { return unix.Mkdirat(at.dir, at.name, bits) })
	}
	return o.makeName(c, path, create, func(at newName) bool { return isEmpty(at.dir, at.name, unix.S_IFDIR) })
}

// Mknod makes a FIFO, socket, device or empty file.
func (o *Origin) Mknod(c Caller, path Path, mode Mode, rdev uint32) (Attr, error) {
	create := func(at newName) error {
		return mode.apply(func(bits uint32) error { return unix.Mknodat(at.dir, at.name, bits, int(rdev)) })
	}
	return o.makeName(c, path, create, func(at newName) bool { return isEmpty(at.dir, at.name, mode.Bits&unix.S_IFMT) })
}

// Symlink makes a symbolic link.
func (o *Origin) Symlink(c Caller, path Path, target string) (Attr, error) {
	create := func(at newName) error { return unix.Symlinkat(target, at.dir, at.name) }
	return o.makeName(c, path, create, func(at newName) bool {
		buf := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(at.dir, at.name, buf)
		return err == nil && string(buf[:n]) == target
	})
}

// Link gives the target another name.
func (o *Origin) Link(c Caller, t Target, path Path) (Attr, error) {
	create := func(at newName) error {
		return t.with(at.root, func(fd int) error {
			return unix.Linkat(unix.AT_FDCWD, descriptor.Path(fd), at.dir, at.name, unix.AT_SYMLINK_FOLLOW)
		})
	}
	return o.makeName(c, path, create, func(at newName) (same bool) {
		there, err := statAt(at.dir, at.name)
		_ = t.with(at.root, func(fd int) error {
			ours, ourErr := fstat(fd)
			same = err == nil && ourErr == nil && ours.SameFile(there)
			return nil
		})
		return same
	})
}

// Remove is unlinkat. A repeat removes only the file that the first try found; see [removal].
func (o *Origin) Remove(c Caller, path Path, flags int) error {
	tries := o.newRemoval(c)
	return do(o, c, changes, func(root int, _ bool) error {
		return path.inParent(root, func(dir int, name string) error {
			err := tries.try(dir, name, func() error { return unix.Unlinkat(dir, name, flags) })
			if errors.Is(err, errGone) {
				return nil
			}
			return err
		})
	})
}

// RemoveFile unlinks a name, which is ENOENT unless it leads to that inode.
func (o *Origin) RemoveFile(c Caller, path Path, ino uint64) error {
	return do(o, c, changes, func(root int, _ bool) error {
		return path.inParent(root, func(dir int, name string) error {
			if err := leadsTo(dir, name, ino); err != nil {
				return err
			}
			return unix.Unlinkat(dir, name, 0)
		})
	})
}

// leadsTo is ENOENT unless a name has that inode. It asks the origin for no more than a lookup.
func leadsTo(dir int, name string, ino uint64) error {
	var st unix.Statx_t
	err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // Before Linux 4.11, or under a seccomp filter.
		var attr Attr
		attr, err = statAt(dir, name)
		st.Ino = attr.Ino
	}
	if err == nil && st.Ino != ino {
		return unix.ENOENT
	}
	return err
}

// Rename is renameat2. The inode number of the file that moves tells a repeat whether it has.
// A repeat moves only the file that the first try found.
func (o *Origin) Rename(c Caller, from, to Path, flags uint, ino uint64) error {
	tries := o.newRemoval(c)
	tries.keepsFile = true
	return o.move(c, from, to, ino, func(fromDir int, fromName string, toDir int, toName string) error {
		// If the file is at neither name, another node may have been first to rename it, so that stays ENOENT.
		return tries.try(fromDir, fromName, func() error { return rename(fromDir, fromName, toDir, toName, flags) })
	})
}

// RenameFile is Rename, but ENOENT unless the old name leads to that inode.
func (o *Origin) RenameFile(c Caller, from, to Path, flags uint, ino uint64) error {
	return o.move(c, from, to, ino, func(fromDir int, fromName string, toDir int, toName string) error {
		if err := leadsTo(fromDir, fromName, ino); err != nil {
			return err
		}
		return rename(fromDir, fromName, toDir, toName, flags)
	})
}

func (o *Origin) move(c Caller, from, to Path, ino uint64, try func(fromDir int, fromName string, toDir int, toName string) error) error {
	return do(o, c, changes, func(root int, again bool) error {
		return from.inParent(root, func(fromDir int, fromName string) error {
			return to.inParent(root, func(toDir int, toName string) error {
				arrived := func() bool {
					there, err := statAt(toDir, toName)
					return err == nil && there.Ino == ino
				}
				if again {
					// A dead server's rename may still be running. It holds the directory's lock, so
					// removing a name that does not exist waits for it to end.
					_ = unix.Unlinkat(toDir, ".stagefs-no-such-name", unix.AT_REMOVEDIR)
					if arrived() {
						return nil
					}
				}
				err := try(fromDir, fromName, toDir, toName)
				if err != nil && (again || errors.Is(err, errGone)) && arrived() {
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

// IsKeptOnlyWhileOpen reports whether the file has been removed on this node, though it still has a
// link. NFS and libfuse rename such a file, and remove it at its last close.
func (f *File) IsKeptOnlyWhileOpen(c Caller) bool {
	kept, _ := ask(f.origin, c, reads, Target{File: f}, func(fd int) (bool, error) {
		target, _ := os.Readlink(descriptor.Path(fd))
		return strings.HasSuffix(target, " (deleted)") || strings.HasPrefix(filepath.Base(target), ".nfs"), nil
	})
	return kept
}
