// Package rmtree removes directory trees that jobs have made.
package rmtree

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const ownerBits = 0o700

// In is os.RemoveAll that also gets into unreadable directories, and that stays on the parent's
// file system: a mount inside a scratch would lead to someone's real files.
func In(parent *os.File, name string) {
	var stat unix.Stat_t
	if unix.Fstat(int(parent.Fd()), &stat) == nil {
		At(int(parent.Fd()), name, stat.Dev)
	}
}

// At is In for the file system with that device number.
func At(parent int, name string, device uint64) {
	err := unix.Unlinkat(parent, name, 0)
	if !errors.Is(err, unix.EISDIR) {
		return
	}
	// A mount point gives EBUSY, also when it is a bind from the same disk.
	err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
	if err == nil || errors.Is(err, unix.EBUSY) {
		return
	}
	var stat unix.Stat_t
	if unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Dev != device {
		return
	}
	// chmod follows links, so it is for our own directories only; root needs none for a job's.
	if stat.Mode&ownerBits != ownerBits && actingAs(stat.Uid) {
		_ = unix.Fchmodat(parent, name, ownerBits, 0)
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	directory := os.NewFile(uintptr(fd), name)
	children, _ := directory.Readdirnames(0)
	for _, child := range children {
		At(fd, child, device)
	}
	_ = directory.Close()
	_ = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
}

// actingAs reports whether the calling thread accesses files as that user, who is not root.
func actingAs(uid uint32) bool {
	current, _ := unix.SetfsuidRetUid(-1) // An invalid id changes nothing.
	return current != 0 && current == int(uid)
}
