package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
	"stagefs/internal/sys/process"
)

// Prepare checks everything, opens the origin or makes the scratch, and takes a directory
// in the cache. Point must exist, or be empty if the caller does not know it.
func Prepare(o Options) (*Keeper, error) {
	k := &Keeper{options: o, held: map[string]*os.File{}, links: make(chan *rpc.Conn)}
	k.ctx, k.cancel = context.WithCancel(context.Background())
	for _, step := range []func() error{
		process.PrepareToStart, k.clearPoint, k.findOrigin, k.checkPoint, k.prepareCache, k.checkOriginHoldsNoMount,
		k.makeScratch, k.checkLog, k.makeMemory,
	} {
		if err := step(); err != nil {
			k.Close()
			return nil, err
		}
	}
	k.options.Mount.Made = time.Now()
	k.inForce = k.options.Cache
	k.prepareLog()
	return k, nil
}

// limit is startLimit, or the mount's own timeout if that is shorter.
func (k *Keeper) limit() time.Duration {
	if timeout := k.options.Mount.Timeout; timeout > 0 {
		return min(max(timeout, time.Second), startLimit)
	}
	return startLimit
}

// clearPoint removes dead stagefs mounts from the mount point, and refuses a live one. It comes before
// findOrigin, because a dead mount that was made in place hides the origin.
func (k *Keeper) clearPoint() error {
	spec := k.options.Mount
	for spec.Point != "" {
		m, found, err := mountOn(string(spec.Point))
		switch {
		case err != nil || !found: // checkPoint says what is wrong with the path.
			return nil
		case isDead(m):
			if err := clearDead(m); err != nil {
				return err
			}
		case spec.Origin == spec.Point:
			return fmt.Errorf("the origin %s is on a stagefs mount already. Use it as it is, or unmount it first", m.Point)
		default:
			return mountedError(m.Point)
		}
	}
	return nil
}

func mountedError(point string) error {
	return fmt.Errorf("%s has a stagefs mount already. Use it as it is, or run `stagefs unmount` on it first", point)
}

func (k *Keeper) checkPoint() error {
	spec := &k.options.Mount
	if spec.Point == "" || spec.Point == spec.Origin {
		return nil
	}
	point, err := errand.Run(k.limit(), nil, func() (string, error) { return resolveDir(string(spec.Point)) })
	switch {
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("cannot use the mount point %s: %w. Make it with mkdir", spec.Point, cause(err))
	case err != nil:
		return fmt.Errorf("cannot use the mount point %s: %w", spec.Point, cause(err))
	case point == "/":
		return errors.New("cannot use the mount point /: choose an empty directory")
	case spec.Scratch == nil && point != string(spec.Origin) && mounts.Within(point, string(spec.Origin)):
		return fmt.Errorf("the mount point %s is inside the origin %s, so the mount would contain itself. "+
			"Mount elsewhere, or on the origin's own path", point, spec.Origin)
	}
	spec.Point = control.Path(point)
	return nil
}

func resolveDir(path string) (string, error) {
	path, err := mounts.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.IsDir() {
		return "", unix.ENOTDIR
	}
	return path, nil
}

// cause leaves out the name of the system call, which means nothing to the user.
func cause(err error) error {
	if path, ok := errors.AsType[*os.PathError](err); ok {
		return path.Err
	}
	return err
}

func (k *Keeper) makeMemory() (err error) {
	k.requests, err = newMemory("stagefs-requests")
	if err != nil {
		return err
	}
	k.journal, err = newMemory("stagefs-journal")
	if err != nil {
		return err
	}
	k.withheld, err = newMemory("stagefs-withheld")
	return err
}

// newMemory makes a file that lives in RAM for as long as somebody holds it.
func newMemory(name string) (*os.File, error) {
	if fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC); err == nil {
		return os.NewFile(uintptr(fd), name), nil
	}
	file, err := os.CreateTemp("/dev/shm", name) // Linux before 3.17
	if err != nil {
		return nil, fmt.Errorf("make shared memory: %w", err)
	}
	return file, os.Remove(file.Name())
}
