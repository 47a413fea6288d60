package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

type originRoot struct {
	file   *os.File
	path   string
	fsType int64
	inode  uint64
}

func (k *Keeper) findOrigin() error {
	spec := &k.options.Mount
	if spec.Scratch != nil {
		return nil
	}
	given := spec.Origin
	if m, _, found, _ := mounts.Find(string(given)); found {
		return fmt.Errorf("the origin %s is on a stagefs mount already (%s). Use it as it is, or name the storage behind it", given, m.Point)
	}
	root, err := reachOrigin(openOrigin, string(given), k.limit(), spec.User)
	if errors.Is(err, errand.ErrLate) || unreachable(err) {
		return fmt.Errorf("cannot reach the origin %s: %w. Try again when its server is back", given, cause(err))
	} else if err != nil {
		return fmt.Errorf("cannot use the origin %s: %w", given, cause(err))
	}
	k.useOrigin(root)
	if spec.Point == given {
		spec.Point = spec.Origin
	}
	return nil
}

// reachOrigin waits out a blip.
func reachOrigin(open func(string) (originRoot, error), path string, limit time.Duration, user *origin.Identity) (originRoot, error) {
	return errand.Run(limit, user, func() (originRoot, error) {
		ctx, cancel := context.WithTimeout(context.Background(), blipLimit)
		defer cancel()
		for pauses := rpc.NewPauses(); ; {
			root, err := open(path)
			if !unreachable(err) || !pauses.Wait(ctx) {
				return root, err
			}
		}
	})
}

// OpenOrigin opens a directory as a mount would, for a caller that makes its own calls there. It takes the
// path as it is, since one through /proc/PID/root would lead elsewhere if it were resolved.
func OpenOrigin(path string, user *origin.Identity, timeout time.Duration) (*origin.Origin, error) {
	root, err := reachOrigin(openResolved, path, cmp.Or(timeout, control.Forever), user)
	if err != nil {
		return nil, cause(err)
	}
	defer root.file.Close()
	fd, err := unix.FcntlInt(root.file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return origin.New(origin.Config{
		Root: fd, Path: root.path, Type: root.fsType, Inode: root.inode, Timeout: timeout, As: user, Log: slog.New(slog.DiscardHandler),
	}), nil
}

func (k *Keeper) useOrigin(root originRoot) {
	spec := &k.options.Mount
	k.origin = root.file
	spec.Origin = control.Path(root.path)
	spec.OriginType = root.fsType
	spec.OriginInode = root.inode
}

func openOrigin(path string) (originRoot, error) {
	path, err := resolveDir(path)
	if err != nil {
		return originRoot{}, err
	}
	return openResolved(path)
}

func openResolved(path string) (originRoot, error) {
	// O_PATH checks no permission of its own, but "." needs the right to search.
	fd, err := unix.Open(path+"/.", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return originRoot{}, err
	}
	var stat unix.Stat_t
	var disk unix.Statfs_t
	err = unix.Fstat(fd, &stat)
	if err == nil {
		err = unix.Fstatfs(fd, &disk)
		if errors.Is(err, unix.EBADF) { // O_PATH, before Linux 3.12
			err = unix.Statfs(path, &disk)
		}
	}
	if err != nil {
		_ = unix.Close(fd)
		return originRoot{}, err
	}
	return originRoot{file: os.NewFile(uintptr(fd), path), path: path, fsType: int64(disk.Type), inode: stat.Ino}, nil
}

func unreachable(err error) bool {
	return origin.Unreachable(err) || errors.Is(err, unix.ESTALE) || errors.Is(err, unix.EINTR)
}
