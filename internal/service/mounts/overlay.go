package mounts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

const (
	overlayType  = "overlay"
	overlayFlags = unix.MS_NOSUID | unix.MS_NODEV
)

// Layers are the directories of an overlay. Upper and Work are on one file system.
type Layers struct{ Lower, Upper, Work string }

// Overlay mounts a writable overlay on point, or leaves nothing there. It needs CAP_SYS_ADMIN and
// CAP_DAC_OVERRIDE, since the kernel works in a directory of mode 0 with the caller's rights.
//
// The overlay is volatile: fsync does nothing, and the unmount does not sync the upper layer's whole
// disk. A file there is safe only once it has been copied elsewhere.
func Overlay(point string, layers Layers) error {
	if err := checkUpperDisk(layers.Work); err != nil {
		return err
	}
	options := "userxattr,volatile,index=off"
	// Descriptors stand for the paths, whose commas, colons and backslashes each kernel reads in its own way.
	for name, path := range map[string]string{"lowerdir": layers.Lower, "upperdir": layers.Upper, "workdir": layers.Work} {
		dir, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer dir.Close()
		options += "," + name + "=" + descriptor.Path(int(dir.Fd()))
	}
	if err := unix.Mount(subtype, point, overlayType, overlayFlags, options); err != nil {
		return fmt.Errorf("the kernel refuses an overlay: %w", err)
	}
	// If it cannot use the work directory, the kernel mounts read-only and reports success.
	if err := unix.Access(point, unix.W_OK); err != nil {
		_ = Unmount(point, true)
		return fmt.Errorf("an overlay cannot be written: %w", err)
	}
	return nil
}

// RefreshOverlay lets our overlay on point see what has come and gone in its lower layer. The kernel
// never looks a name up there again until it drops the name's dentry, which a remount does.
func RefreshOverlay(point string) {
	// The overlay may have been detached, and the file system under it must not be remounted.
	root, err := os.OpenFile(point, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer root.Close()
	var disk unix.Statfs_t
	if unix.Fstatfs(int(root.Fd()), &disk) == nil && disk.Type == unix.OVERLAYFS_SUPER_MAGIC {
		_ = unix.Mount("", descriptor.Path(int(root.Fd())), "", unix.MS_REMOUNT|overlayFlags, "")
	}
}

// checkUpperDisk tries what an overlay needs to remove and rename. The kernel mounts without it, and fails those calls.
func checkUpperDisk(dir string) error {
	trial, renamed := filepath.Join(dir, "trial"), filepath.Join(dir, "renamed")
	if err := os.WriteFile(trial, nil, 0o600); err != nil {
		return err
	}
	if err := unix.Setxattr(trial, "user.trial", []byte("y"), 0); err != nil {
		return fmt.Errorf("the cache's disk has no extended attributes for an overlay: %w", err)
	}
	if err := unix.Renameat2(unix.AT_FDCWD, trial, unix.AT_FDCWD, renamed, unix.RENAME_WHITEOUT); err != nil {
		return fmt.Errorf("no whiteout can be made for an overlay: %w", err)
	}
	return errors.Join(os.Remove(trial), os.Remove(renamed))
}
