package layout

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sys/unix"

	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
)

// ScratchName is where the scratch is mounted in a root directory.
const ScratchName = "/.scratch"

// RoomName is where a soft scratch is mounted in a root directory. The job does not use that mount,
// but the plain directory behind it. The mount's server keeps the space reserved, and the files are
// removed when the mount ends.
const RoomName = ScratchName + "-room"

// The two mounts of --stage-out in a root directory. The job uses neither by that path.
const (
	OutputsName = "/.outputs-room" // as RoomName, for the local directory of the outputs
	LowerName   = "/.outputs-lower"
)

// MakePoint makes the directory at which path is mounted under root, and returns it. It follows
// no link, and the directories can be searched whatever the umask.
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

// Clear releases every mount at or under dir, and removes it.
func Clear(ctx context.Context, dir string) error {
	Unbind(dir)
	all, err := mounts.List()
	if err != nil {
		return err
	}
	failures := make([]error, len(all), len(all)+1)
	var releases sync.WaitGroup
	for i, mount := range all {
		if mounts.Within(mount.Point, dir) {
			releases.Go(func() { failures[i] = Release(ctx, mount.Point) })
		}
	}
	releases.Wait()
	return errors.Join(append(failures, Prune(dir))...)
}

// Prune removes a tree of directories and symbolic links, and nothing else. It never enters a
// mount: it looks into a directory only after rmdir has said "not empty" rather than "busy".
func Prune(path string) error {
	err := unix.Rmdir(path)
	switch {
	case errors.Is(err, unix.ENOTDIR):
		if _, err := os.Readlink(path); err != nil {
			return fmt.Errorf("left %q alone: stagefs did not make it", path)
		}
		err = unix.Unlink(path)
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
		entries := listOwn(path)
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

// listOwn lists a directory that is about to be emptied, even an unlistable or a sealed one of ours.
// An unlistable one stays so, in case a mount below it cannot be removed.
func listOwn(path string) []os.DirEntry {
	info, err := os.Lstat(path)
	if err == nil && info.Mode().Perm()&0o700 != 0o700 && os.Chmod(path, 0o700) == nil {
		defer func() { _ = os.Chmod(path, info.Mode().Perm()|unlistable) }()
	}
	entries, _ := os.ReadDir(path)
	return entries
}

// Lock opens a root directory and takes its flock, waiting until ctx ends. It gives
// fs.ErrNotExist if the directory is gone, also when the last holder removed it.
func Lock(ctx context.Context, root string) (*os.File, error) {
	dir, err := os.OpenFile(root, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	take := func() (struct{}, error) { return struct{}{}, unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) }
	if _, err := backoff.Retry(ctx, take, backoff.WithBackOff(backoff.NewConstantBackOff(lockPause))); err != nil {
		return nil, errors.Join(fmt.Errorf("another stagefs holds %q: %w", root, err), dir.Close())
	}
	locked, _ := dir.Stat()
	if named, _ := os.Lstat(root); !os.SameFile(locked, named) {
		return nil, errors.Join(fs.ErrNotExist, dir.Close())
	}
	return dir, nil
}

// TryLock is [Lock] with no wait.
func TryLock(root string) (*os.File, error) {
	expired, cancel := context.WithCancel(context.Background())
	cancel()
	return Lock(expired, root)
}
