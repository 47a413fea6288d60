package origin

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/buffers"
	"stagefs/internal/sys/descriptor"
)

// aclXattr has a file's POSIX ACL.
const aclXattr = "system.posix_acl_access"

// ReadGroupEntries makes later calls fill in [Attr.GroupEntry].
func (o *Origin) ReadGroupEntries() { o.groupEntries.Store(true) }

// attrAt is statAt with the group's entry, where that is wanted and could matter.
func (o *Origin) attrAt(dir int, name string) (Attr, error) {
	attr, err := statAt(dir, name)
	groupExceedsOthers := attr.Mode>>3&^attr.Mode&7 != 0
	if err != nil || !groupExceedsOthers || !o.groupEntries.Load() {
		return attr, err
	}
	path, get := descriptor.Path(dir), unix.Getxattr
	if name != "" {
		path, get = path+"/"+name, unix.Lgetxattr
	}
	acl, free := buffers.Borrow(maxXattr)
	defer free()
	size, err := get(path, aclXattr, acl)
	if err == nil {
		attr.GroupEntry = groupEntry(acl[:size])
	} else if hasNoACL(err) {
		attr.GroupEntry = 7
	}
	return attr, nil
}

func (o *Origin) attrOf(fd int) (Attr, error) { return o.attrAt(fd, "") }

func hasNoACL(err error) bool { return errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) }

// groupEntry finds the rights that every member of the owning group has. An entry for a named user
// overrides the group's, and that user may be a member.
func groupEntry(acl []byte) uint16 {
	const headerSize, entrySize, namedUser, owningGroup = 4, 8, 0x02, 0x04
	rights := uint16(7)
	for at := headerSize; at+entrySize <= len(acl); at += entrySize {
		if tag := binary.LittleEndian.Uint16(acl[at:]); tag == namedUser || tag == owningGroup {
			rights &= binary.LittleEndian.Uint16(acl[at+2:])
		}
	}
	return rights
}

// CopyRights gives a file the group, ACL and permission bits of another, and returns its attributes
// after that. If the caller cannot give it that group, the file stays as it is.
func (o *Origin) CopyRights(c Caller, from, to Target) (Attr, error) {
	return call(o, c, operation[Attr]{effect: changes, run: func(root int, _ bool) (attr Attr, err error) {
		err = from.with(root, func(source int) error {
			return to.with(root, func(fd int) error {
				if err := copyRights(source, fd); err != nil && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EINVAL) {
					return err
				}
				attr, err = o.attrOf(fd)
				return err
			})
		})
		return attr, err
	}})
}

// copyRights sets the mode last, since that is what opens the file to its group.
func copyRights(from, to int) error {
	old, err := fstat(from)
	if err != nil {
		return err
	}
	now, err := fstat(to)
	if err == nil && now.GID != old.GID {
		err = Change{GID: &old.GID}.apply(to, false)
	}
	if err != nil {
		return err
	}
	if err := copyACL(descriptor.Path(from), descriptor.Path(to)); err != nil {
		return err
	}
	if now.Mode == old.Mode {
		return nil
	}
	return unix.Chmod(descriptor.Path(to), uint32(now.Mode&0o7000|old.Mode&0o777))
}

func copyACL(from, to string) error {
	acl, free := buffers.Borrow(maxXattr)
	defer free()
	size, err := unix.Getxattr(from, aclXattr, acl)
	if err == nil {
		return unix.Setxattr(to, aclXattr, acl[:size], 0)
	}
	if !hasNoACL(err) {
		return err
	}
	if _, err := unix.Getxattr(to, aclXattr, nil); err != nil {
		return nil
	}
	return unix.Removexattr(to, aclXattr) // It has come from the directory's default ACL.
}
