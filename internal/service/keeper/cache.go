package keeper

import (
	"errors"
	"fmt"

	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/errand"
)

// prepareCache checks and makes the cache directory, and takes the mount's own directory in it. On a
// failing disk the mount goes ahead without one, unless it is a scratch.
func (k *Keeper) prepareCache() error {
	cache, spec := &k.options.Cache, &k.options.Mount
	use := cachedir.Use{Point: string(spec.Point), Sized: cache.Size != nil}
	if spec.Scratch == nil {
		use.Origin = string(spec.Origin)
	}
	dir, err := errand.Run(k.limit(), nil, func() (string, error) { return cachedir.Check(string(cache.Dir), use) })
	if errors.Is(err, errand.ErrLate) {
		return cachedir.Refuse(string(cache.Dir), "%w", err)
	} else if err != nil {
		return err
	}
	cache.Dir = control.Path(dir)

	k.mountDir, err = errand.Run(k.limit(), nil, func() (*cachedir.MountDir, error) {
		if err := cachedir.Prepare(dir); err != nil {
			return nil, err
		}
		return cachedir.NewMountDir(dir)
	})
	if errors.Is(err, errand.ErrLate) {
		return fmt.Errorf("the disk of the cache directory %s hangs: %w. Choose another with --cache-dir", dir, err)
	} else if err != nil && !cachedir.DiskFault(err) {
		return err
	}
	cache.Address = control.CacheAddress(dir)
	var kept []string
	kept, k.swept = cachedir.BeginSweep(dir)
	k.warnings = append(k.warnings, kept...)
	if err != nil { // A dead job's scratch may be what filled the disk.
		<-k.swept
		if cachedir.Prepare(dir) == nil {
			k.mountDir, err = cachedir.NewMountDir(dir)
		}
	}
	switch {
	case err == nil:
		spec.ID = k.mountDir.ID
	case spec.Outputs: // Nobody has asked for a scratch, so the advice below would mislead.
		return err
	case spec.Scratch != nil:
		return ScratchError{fmt.Errorf("cannot reserve scratch: %w. Choose another disk with --cache-dir, or leave out --scratch", err)}
	default:
		spec.ID = cachedir.NewID()
		k.warnings = append(k.warnings, fmt.Sprintf("%v. Reads go to the origin until it recovers", err))
	}
	return nil
}
