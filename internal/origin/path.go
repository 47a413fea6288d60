package origin

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"
)

// Path is the way to a file on the origin. It can insist on the directory that it leads through,
// so that a call never lands in another one that has taken that directory's name.
type Path struct {
	name  string // from the origin's root, which is "."
	dir   DirectoryID
	isDir bool // dir is the file itself, and not the directory that holds it

	base  *File  // where the way starts, if that is not the root
	below string // the part of name that follows base
}

// At is the way to whatever has a name, which is relative to the origin's root.
func At(name string) Path { return Path{name: name} }

// String is the path from the origin's root. Below a directory that has moved, it is the old one.
func (p Path) String() string { return p.name }

// In insists on the directory that holds the file.
func (p Path) In(dir DirectoryID) Path {
	p.dir = dir
	p.isDir = false
	return p
}

// ToDirectory insists on the directory that the path leads to.
func (p Path) ToDirectory(dir DirectoryID) Path {
	p.dir = dir
	p.isDir = true
	return p
}

// Below starts the way at a directory that [Origin.HoldDirectory] gave. name is relative to that.
func (p Path) Below(base *File, name string) Path {
	p.base = base
	p.below = name
	return p
}

// Beside is the way to another name in the directory that holds the file.
func (p Path) Beside(name string) Path {
	p.name = path.Join(path.Dir(p.name), name)
	if p.base != nil {
		p.below = path.Join(path.Dir(p.below), name)
	}
	return p
}

// SameWay reports whether two paths start at the same place and go by the same names.
func (p Path) SameWay(other Path) bool { return p.name == other.name && p.base == other.base }

func (p Path) key() fileKey { return fileKey{path: p.name} }

// fromStart runs f with the directory where the way starts, and the rest of the way.
func (p Path) fromStart(root int, f func(start int, rest string) error) error {
	if p.base == nil {
		return f(root, p.name)
	}
	return p.base.with(root, func(base int) error { return f(base, p.below) })
}

// inParent runs f with the directory that holds the file, and the file's name there.
func (p Path) inParent(root int, f func(dir int, name string) error) error {
	return p.fromStart(root, func(start int, rest string) error {
		parent, name := path.Split(rest)
		if parent == "" {
			return f(start, name)
		}
		dir, err := p.openDirectory(start, parent[:len(parent)-1], unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		return f(dir, name)
	})
}

// openDirectory opens the directory that the path insists on, if it does.
func (p Path) openDirectory(start int, name string, flags int) (int, error) {
	fd, err := open(start, name, flags, 0)
	if missing := errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR); missing && p.dir != (DirectoryID{}) {
		return -1, ErrMoved
	}
	if err != nil {
		return -1, err
	}
	if err := p.dir.check(fd); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// open opens the file. With O_TMPFILE, it makes one in the directory that the path leads to.
func (p Path) open(root, flags int, mode uint32) (fd int, err error) {
	if !p.isDir {
		err = p.inParent(root, func(dir int, name string) error {
			fd, err = open(dir, name, flags, mode)
			return err
		})
		return fd, err
	}
	if flags&unix.O_TMPFILE == unix.O_TMPFILE {
		err = p.with(root, func(dir int) error {
			fd, err = open(dir, ".", flags, mode)
			return err
		})
		return fd, err
	}
	err = p.fromStart(root, func(start int, rest string) error {
		fd, err = p.openDirectory(start, rest, flags)
		return err
	})
	return fd, err
}

// with runs f with an O_PATH descriptor of the file.
func (p Path) with(root int, f func(fd int) error) error {
	isStart := p.base == nil && p.name == "." || p.below == "."
	if isStart { // Looking up "." would need search permission.
		return p.fromStart(root, func(start int, _ string) error { return f(start) })
	}
	fd, err := p.open(root, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return f(fd)
}
