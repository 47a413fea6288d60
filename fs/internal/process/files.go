package process

import (
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// File is a file on one of our mounts, as /proc can show it.
type File struct {
	Mount string // "major:minor", if that is known
	Name  string // the last part of its path
	// Until the kernel next asks for a file's attributes, it shows the number of the one it replaces.
	Inode, OldInode uint64
	OldIsOpen       bool // so a descriptor that has lost its name may be that one's
}

// mayBe reports whether a descriptor or mapping with that path and inode number could be the file's.
// Before Linux 5.14 a descriptor shows no number.
func (f File) mayBe(path, inode string) bool {
	number := number(inode, 10)
	if f.OldIsOpen && number != f.Inode && strings.HasSuffix(path, deleted) {
		return false
	}
	return inode == "" || number == f.Inode || number == f.OldInode
}

const deleted = " (deleted)"

// CanWrite reports whether the thread has a writable descriptor or shared mapping of a file.
// It does not touch the file.
func (t Thread) CanWrite(file File) bool {
	fds, err := os.ReadDir(t.file("fd"))
	if err != nil {
		return true
	}
	for _, fd := range fds {
		target, _ := os.Readlink(t.file("fd/" + fd.Name()))
		if path.Base(strings.TrimSuffix(target, deleted)) != file.Name {
			continue
		}
		info := t.read("fdinfo/" + fd.Name())
		if file.mayBe(target, field(info, "ino")) && number(field(info, "flags"), 8)&unix.O_ACCMODE != unix.O_RDONLY &&
			t.mountMayBe(field(info, "mnt_id"), file.Mount) {
			return true
		}
	}
	for line := range strings.Lines(t.read("maps")) {
		if !strings.Contains(line, " rw-s ") {
			continue
		}
		if fields := strings.Fields(line); len(fields) > 4 && file.mayBe(strings.TrimSpace(line), fields[4]) {
			return true
		}
	}
	return false
}

// mountMayBe reports whether the thread's mount with that id could be the one with that "major:minor".
func (t Thread) mountMayBe(id, mount string) bool {
	for line := range strings.Lines(t.read("mountinfo")) {
		if fields := strings.SplitN(line, " ", 4); mount != "" && len(fields) == 4 && fields[0] == id {
			return fields[2] == mount
		}
	}
	return true
}
