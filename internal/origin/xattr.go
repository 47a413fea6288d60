package origin

import (
	"bytes"
	"errors"

	"golang.org/x/sys/unix"

	"stagefs/internal/descriptor"
)

// GetXattr copies an extended attribute to dest. With an empty dest it gives only the size.
func (o *Origin) GetXattr(c Caller, t Target, name string, dest []byte) (int, error) {
	return o.readXattr(c, t, dest, func(path string, buf []byte) (int, error) { return unix.Getxattr(path, name, buf) })
}

// ListXattr is GetXattr for the list of names.
func (o *Origin) ListXattr(c Caller, t Target, dest []byte) (int, error) {
	return o.readXattr(c, t, dest, unix.Listxattr)
}

func (o *Origin) readXattr(c Caller, t Target, dest []byte, read func(string, []byte) (int, error)) (int, error) {
	type result struct {
		buf  []byte // not dest, which an abandoned call must not touch
		size int
	}
	got, err := ask(o, c, reads, t, func(fd int) (r result, err error) {
		r.buf = make([]byte, len(dest))
		r.size, err = read(descriptor.Path(fd), r.buf)
		return r, err
	})
	copy(dest, got.buf)
	return max(got.size, 0), err
}

// SetXattr sets an extended attribute and returns the file's attributes after that.
func (o *Origin) SetXattr(c Caller, t Target, name string, value []byte, flags int) (Attr, error) {
	value = bytes.Clone(value)
	if c.Repeat {
		flags &^= unix.XATTR_CREATE
	}
	return ask(o, c, changes, t, func(fd int) (Attr, error) {
		if err := unix.Setxattr(descriptor.Path(fd), name, value, flags); err != nil {
			return Attr{}, err
		}
		return fstat(fd)
	})
}

// RemoveXattr removes an extended attribute and returns the file's attributes after that.
func (o *Origin) RemoveXattr(c Caller, t Target, name string) (Attr, error) {
	return ask(o, c, changes, t, func(fd int) (Attr, error) {
		if err := unix.Removexattr(descriptor.Path(fd), name); err != nil && (!c.Repeat || !errors.Is(err, unix.ENODATA)) {
			return Attr{}, err
		}
		return fstat(fd)
	})
}

// copyXattrs carries over what it can, ACLs among them.
func copyXattrs(from, to int) {
	buf := make([]byte, 64<<10)
	n, err := unix.Flistxattr(from, buf)
	if err != nil {
		return
	}
	for name := range bytes.SplitSeq(bytes.Clone(buf[:n]), []byte{0}) {
		if !bytes.HasPrefix(name, []byte("user.")) && !bytes.HasPrefix(name, []byte("system.")) {
			continue
		}
		if size, err := unix.Fgetxattr(from, string(name), buf); err == nil {
			_ = unix.Fsetxattr(to, string(name), buf[:size], 0)
		}
	}
}
