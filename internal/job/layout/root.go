package layout

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/keeper"
	"stagefs/internal/mounts"
)

// ScratchName is where the scratch is mounted in a root folder.
const ScratchName = "/.scratch"

// MakePoint makes the folder at which path is mounted under root, and returns it. It follows
// no link, and the folders can be searched whatever the umask.
func MakePoint(root, path string) (string, error) {
	if path == "/" {
		return root, nil
	}
	parent, err := MakePoint(root, filepath.Dir(path))
	if err != nil {
		return "", err
	}
	point := filepath.Join(parent, filepath.Base(path))
	err = os.Mkdir(point, 0o700)
	if err == nil {
		return point, unix.Chmod(point, 0o755)
	}
	if info, failed := os.Lstat(point); failed == nil && info.IsDir() {
		return point, nil
	}
	return "", err
}

// Link makes path under root lead to target, in place of a mount point that went unused.
func Link(root, path, target string) error {
	if _, err := MakePoint(root, filepath.Dir(path)); err != nil {
		return err
	}
	_ = unix.Rmdir(root + path)
	return os.Symlink(target, root+path)
}

// Release unmounts point. Pending saves have until ctx ends, and then it is detached regardless.
func Release(ctx context.Context, point string) error {
	done := make(chan error, 1)
	go func() { done <- keeper.Unmount(point, true) }()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = fmt.Errorf("%q was detached before its pending saves were known to have ended", point)
	}
	if err != nil {
		_ = mounts.Unmount(point, true)
	}
	return err
}

// Clear releases every mount at or under folder, and removes it.
func Clear(ctx context.Context, folder string) error {
	all, err := mounts.List()
	if err != nil {
		return err
	}
	failures := make([]error, len(all), len(all)+1)
	var releases sync.WaitGroup
	for i, mount := range all {
		if mounts.Within(mount.Point, folder) {
			releases.Go(func() { failures[i] = Release(ctx, mount.Point) })
		}
	}
	releases.Wait()
	return errors.Join(append(failures, Prune(folder))...)
}

// Prune removes a tree of folders and symbolic links, and nothing else. It never enters a
// mount: it looks into a folder only after rmdir has said "not empty" rather than "busy".
func Prune(path string) error {
	err := unix.Rmdir(path)
	switch {
	case errors.Is(err, unix.ENOTDIR):
		if _, err = os.Readlink(path); err != nil {
			return fmt.Errorf("left %q alone: stagefs did not make it", path)
		}
		err = unix.Unlink(path)
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
		entries, _ := os.ReadDir(path)
		var failures []error
		for _, entry := range entries {
			failures = append(failures, Prune(filepath.Join(path, entry.Name())))
		}
		if err := errors.Join(failures...); err != nil {
			return err
		}
		err = unix.Rmdir(path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove %q: %w", path, err)
	}
	return nil
}

// Lock opens a root folder and takes its flock, waiting until ctx ends. It gives
// fs.ErrNotExist if the folder is gone, also when the last holder removed it.
func Lock(ctx context.Context, root string) (*os.File, error) {
	folder, err := os.OpenFile(root, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	for unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		select {
		case <-ctx.Done():
			return nil, errors.Join(fmt.Errorf("another stagefs holds %q: %w", root, ctx.Err()), folder.Close())
		case <-time.After(10 * time.Millisecond):
		}
	}
	locked, _ := folder.Stat()
	if named, _ := os.Lstat(root); !os.SameFile(locked, named) {
		return nil, errors.Join(fs.ErrNotExist, folder.Close())
	}
	return folder, nil
}
