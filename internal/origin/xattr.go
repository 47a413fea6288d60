package origin

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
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
		return o.attrOf(fd)
	})
}

// RemoveXattr removes an extended attribute and returns the file's attributes after that.
func (o *Origin) RemoveXattr(c Caller, t Target, name string) (Attr, error) {
	return ask(o, c, changes, t, func(fd int) (Attr, error) {
		err := unix.Removexattr(descriptor.Path(fd), name)
		removedBefore := c.Repeat && errors.Is(err, unix.ENODATA)
		if err != nil && !removedBefore {
			return Attr{}, err
		}
		return o.attrOf(fd)
	})
}

// maxXattr is the most that a value or a list of names can take.
const maxXattr = 64 << 10

// copyXattrs carries over what it can, ACLs among them.
func copyXattrs(from, to int) {
	buf := make([]byte, maxXattr)
	n, err := unix.Flistxattr(from, buf)
	if err != nil {
		return
	}
	names := strings.Split(string(buf[:n]), "\x00")
	if !slices.Contains(names, aclXattr) {
		dropInheritedACL(to)
	}
	for _, name := range names {
		if !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.") {
			continue
		}
		if size, err := unix.Fgetxattr(from, name, buf); err == nil {
			_ = unix.Fsetxattr(to, name, buf[:size], 0)
		}
	}
}

// dropInheritedACL removes the ACL that a new file has got from its directory's default ACL. It asks
// first, because a client may know the answer, while a removal always goes to the server.
func dropInheritedACL(fd int) {
	if _, err := unix.Fgetxattr(fd, aclXattr, nil); err == nil {
		_ = unix.Fremovexattr(fd, aclXattr)
	}
}
