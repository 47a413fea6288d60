package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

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
func reachOrigin(open func(string) (origin.Config, error), path string, limit time.Duration, user *origin.Identity) (origin.Config, error) {
	return errand.Run(limit, user, func() (origin.Config, error) {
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
	root, err := reachOrigin(origin.OpenRoot, path, cmp.Or(timeout, control.Forever), user)
	if err != nil {
		return nil, cause(err)
	}
	root.Timeout = timeout
	root.As = user
	return origin.New(root), nil
}

func (k *Keeper) useOrigin(root origin.Config) {
	spec := &k.options.Mount
	k.origin = os.NewFile(uintptr(root.Root), root.Path)
	spec.Origin = control.Path(root.Path)
	spec.OriginType = root.Type
	spec.OriginInode = root.Inode
}

func openOrigin(path string) (origin.Config, error) {
	path, err := resolveDir(path)
	if err != nil {
		return origin.Config{}, err
	}
	return origin.OpenRoot(path)
}

func unreachable(err error) bool {
	return origin.Unreachable(err) || errors.Is(err, unix.ESTALE) || errors.Is(err, unix.EINTR)
}
