package proc

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// File is a file on one of our mounts, as /proc can show it.
type File struct {
	Mount string // "major:minor", if that is known
	Name  string // the last part of its path
	// OldInode is that of the file which this one replaces. /proc goes on showing it until the
	// kernel next asks for the attributes.
	Inode, OldInode uint64
	// OldIsOpen says that the replaced file is open too, so a deleted file's descriptor may be that one's.
	OldIsOpen bool
}

// deleted ends the path of a file that has lost its name.
const deleted = " (deleted)"

// mayBe reports whether a descriptor or mapping with that path and inode number could be the file's.
// Before Linux 5.14 a descriptor shows no number, which is given as zero.
func (f File) mayBe(path string, inode uint64) bool {
	if f.OldIsOpen && inode != f.Inode && strings.HasSuffix(path, deleted) {
		return false
	}
	return inode == 0 || inode == f.Inode || inode == f.OldInode
}

// CanWrite reports whether the thread may still have a writable descriptor or shared mapping of
// a file. It does not touch the file.
func (t Thread) CanWrite(file File) bool {
	switch t.phase() {
	case exiting:
		return false
	case running:
		return withinLimit(true, func() bool { return t.hasWriter(file) || t.hasWritableMapping(file) })
	}
	return true
}

// MayHold is CanWrite for a process that may have ended. One that is dying of a signal still counts,
// since its close is yet to show that it was killed.
func (t Thread) MayHold(file File) bool {
	switch t.phase() {
	case unseen:
		return false
	case exiting:
		return StateOf(int(t)) == Lingering && t.KilledBy() != 0
	}
	return t.CanWrite(file)
}

func (t Thread) hasWriter(file File) bool {
	process, err := t.open()
	if err != nil {
		return true
	}
	fds, err := process.FileDescriptors()
	if err != nil {
		return true
	}
	for _, fd := range fds {
		name := strconv.Itoa(int(fd))
		target, _ := os.Readlink(t.file("fd/" + name))
		if baseName(target) != file.Name {
			continue
		}
		info, err := process.FDInfo(name)
		if err != nil {
			continue
		}
		if isWritable(info.Flags) && file.mayBe(target, number(info.Ino, 10)) && t.mountMayBe(info.MntID, file.Mount) {
			return true
		}
	}
	return false
}

// isWritable takes the open flags of a descriptor as fdinfo shows them, in octal.
func isWritable(flags string) bool { return number(flags, 8)&unix.O_ACCMODE != unix.O_RDONLY }

func (t Thread) hasWritableMapping(file File) bool {
	return slices.ContainsFunc(t.mappings(), func(m *procfs.ProcMap) bool {
		return m.Perms.Write && m.Perms.Shared && m.Inode != 0 && file.mayBe(m.Pathname, m.Inode)
	})
}

func (t Thread) mappings() []*procfs.ProcMap {
	process, err := t.open()
	if err != nil {
		return nil
	}
	all, _ := process.ProcMaps()
	return all
}

// mountMayBe reports whether the thread's mount with that id could be the one with that "major:minor".
func (t Thread) mountMayBe(id, mount string) bool {
	found := t.mounts(func(m *mountinfo.Info) (skip, stop bool) {
		wanted := strconv.Itoa(m.ID) == id
		return !wanted, wanted
	})
	if mount == "" || len(found) == 0 {
		return true
	}
	return strconv.Itoa(found[0].Major)+":"+strconv.Itoa(found[0].Minor) == mount
}

func baseName(target string) string { return path.Base(strings.TrimSuffix(target, deleted)) }
