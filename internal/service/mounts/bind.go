package mounts

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

// Bind shows the file or directory at source on point too. It needs CAP_SYS_ADMIN.
func Bind(source, point string) error {
	if err := unix.Mount(source, point, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("cannot bind %s to %s: %w", source, point, err)
	}
	return nil
}

// ErrNoPoint means that a path leads nowhere, or only through a symbolic link.
var ErrNoPoint = errors.New("there is no such directory")

// Cover is Bind with the mounts below source, on a point whose names someone else may have chosen.
// It refuses a symbolic link on the way, which could put the mount anywhere.
func Cover(source, point string) error {
	opened, err := os.OpenFile(point, unix.O_PATH, 0)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return ErrNoPoint
	}
	if err != nil {
		return err
	}
	defer opened.Close()
	target := descriptor.Path(int(opened.Fd()))
	if reached, _ := os.Readlink(target); reached != point {
		return ErrNoPoint
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("cannot bind on %q: %w", point, err)
	}
	return nil
}

// BindReadOnly is Cover with a read-only result, or with none. What is mounted in it later does not show at source.
func BindReadOnly(source, point string) error {
	if err := Cover(source, point); err != nil {
		return err
	}
	err := unix.Mount("", point, "", unix.MS_PRIVATE, "")
	if err == nil {
		err = makeReadOnly(point)
	}
	if err != nil {
		_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		return fmt.Errorf("cannot make the bind on %q read-only: %w", point, err)
	}
	return nil
}

// lockedFlags maps statfs's flags to mount's, for those that a user namespace may not change.
var lockedFlags = map[int64]uintptr{
	unix.ST_NOEXEC: unix.MS_NOEXEC, unix.ST_NOATIME: unix.MS_NOATIME, unix.ST_NODIRATIME: unix.MS_NODIRATIME, unix.ST_RELATIME: unix.MS_RELATIME,
}

// makeReadOnly remounts the bind on point.
func makeReadOnly(point string) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(point, &disk); err != nil {
		return err
	}
	flags := uintptr(unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV)
	for has, keep := range lockedFlags {
		if disk.Flags&has != 0 {
			flags |= keep
		}
	}
	if flags&(unix.MS_NOATIME|unix.MS_RELATIME) == 0 {
		flags |= unix.MS_STRICTATIME
	}
	return unix.Mount("", point, "", flags, "")
}

// TryBind tells whether BindReadOnly is allowed. It is for a mount namespace that nothing uses yet.
func TryBind() error {
	if err := BindReadOnly(os.DevNull, os.DevNull); err != nil {
		return err
	}
	return unix.Unmount(os.DevNull, unix.MNT_DETACH)
}
