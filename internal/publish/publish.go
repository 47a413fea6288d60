package publish

import (
	"errors"
	"path"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// Publisher makes the calls that put a whole file in its place.
type Publisher struct {
	Origin *origin.Origin
	Caller origin.Caller
}

// Temporary is a file that is not yet under its real name. Another writer may have taken its path by now.
type Temporary struct {
	Path origin.Path
	Ino  uint64
}

// Create makes a temporary file, which is EEXIST if its name is taken. old is the file that it is to
// replace, or nil. The new one is then spread over a parallel file system's targets in the same way.
func (p Publisher) Create(at origin.Path, flags int, mode origin.Mode, old *origin.File) (origin.Opened, error) {
	flags |= unix.O_CREAT | unix.O_EXCL
	if old != nil {
		layout := old.Layout(p.Caller)
		if layout != nil && p.Origin.CreateWithLayout(p.Caller, at, mode, layout) == nil {
			flags &^= unix.O_EXCL
		}
	}
	return p.Origin.Open(p.Caller, origin.Target{Path: at}, flags, mode)
}

// Add gives a synced file a name that is free, and is EEXIST otherwise. It is ENOENT if the file has
// lost its temporary name, and EINVAL on an origin such as NFS, whose rename always replaces.
func (p Publisher) Add(file Temporary, name origin.Path) error {
	return p.Origin.RenameFile(p.Caller, file.Path, name, unix.RENAME_NOREPLACE, file.Ino)
}

// Replace gives a synced file a name, in place of any file that has it. It is ENOENT like Add.
func (p Publisher) Replace(file Temporary, name origin.Path) error {
	return p.Origin.RenameFile(p.Caller, file.Path, name, 0, file.Ino)
}

// KeepPrevious gives the file at a name its [PreviousName] too, before it is replaced. It is EEXIST
// if an earlier file has that.
func (p Publisher) KeepPrevious(name origin.Path) (origin.Attr, error) {
	previous := name.Beside(PreviousName(path.Base(name.String())))
	return p.Origin.Link(p.Caller, origin.Target{Path: name}, previous)
}

// RefusesRename reports whether an error says that the origin does not rename that file, though it may
// be written. forGood says that it renames none.
func RefusesRename(err error) (refuses, forGood bool) {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ENOSYS, syscall.EOPNOTSUPP, syscall.EXDEV:
		return true, true
	case syscall.EPERM, syscall.EACCES, syscall.EINVAL, syscall.EEXIST, syscall.EBUSY, syscall.ETXTBSY:
		return true, false
	}
	return false, false
}

// KeepsRights reports whether a new file gives everyone what the old one did. Its group may differ
// if that has no rights but those of everyone else, as after a chown of the owner alone. A file that
// fails this after [origin.File.Resemble] is not published: the old one is written in place.
func KeepsRights(temp, old origin.Attr) bool {
	groupIsLikeOthers := old.Mode>>3&0o7 == old.Mode&0o7
	return temp.UID == old.UID && temp.Mode&0o777 == old.Mode&0o777 && (temp.GID == old.GID || groupIsLikeOthers)
}
