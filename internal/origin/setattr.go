package origin

import (
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

// Change lists attributes to set; a nil field is left alone.
type Change struct {
	Mode, UID, GID *uint32
	Size           *int64
	Times          *[2]unix.Timespec // access and modification, as for utimensat
}

// SetAttr makes the change and returns the attributes after it.
func (o *Origin) SetAttr(c Caller, t Target, change Change) (Attr, error) {
	return ask(o, c, changes, t, func(fd int) (Attr, error) {
		if err := change.apply(fd, t.File != nil && t.File.writable()); err != nil {
			return Attr{}, err
		}
		return o.attrOf(fd)
	})
}

func (c Change) apply(fd int, writable bool) (err error) {
	if c.UID != nil || c.GID != nil {
		err = unix.Fchownat(fd, "", idOrSame(c.UID), idOrSame(c.GID), unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
	}
	if err == nil && c.Mode != nil {
		err = unix.Chmod(descriptor.Path(fd), *c.Mode)
	}
	if err == nil && c.Size != nil {
		if writable { // An open file may be truncated whatever its mode is by now.
			err = unix.Ftruncate(fd, *c.Size)
		} else {
			err = unix.Truncate(descriptor.Path(fd), *c.Size)
		}
	}
	if err == nil && c.Times != nil {
		err = unix.UtimesNanoAt(unix.AT_FDCWD, descriptor.Path(fd), c.Times[:], 0)
	}
	return err
}

func idOrSame(id *uint32) int {
	if id == nil {
		return -1
	}
	return int(*id)
}

// Resemble gives a new file the owner, group, mode and extended attributes of the old one.
// Only root can give a file away, so the owner and group are carried over where they can be.
func (f *File) Resemble(c Caller, old Opened) (Attr, error) {
	return call(f.origin, c, operation[Attr]{effect: changes, run: func(root int, _ bool) (attr Attr, err error) {
		err = f.with(root, func(fd int) error {
			if attr, err = fstat(fd); err != nil {
				return err
			}
			if attr.UID != old.Attr.UID || attr.GID != old.Attr.GID {
				if err := unix.Fchown(fd, int(old.Attr.UID), int(old.Attr.GID)); err != nil {
					_ = unix.Fchown(fd, -1, int(old.Attr.GID))
				}
			}
			_ = old.File.with(root, func(from int) error { copyXattrs(from, fd); return nil })
			if err := unix.Fchmod(fd, uint32(old.Attr.Mode&0o7777)); Unreachable(err) {
				return err
			}
			attr, err = f.origin.attrOf(fd)
			return err
		})
		return attr, err
	}})
}
