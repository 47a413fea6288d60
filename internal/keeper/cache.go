package keeper

import (
	"errors"
	"fmt"

	"stagefs/internal/cachedir"
	"stagefs/internal/control"
	"stagefs/internal/errand"
)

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

	k.folder, err = errand.Run(k.limit(), nil, func() (*cachedir.Folder, error) {
		if err := cachedir.Prepare(dir); err != nil {
			return nil, err
		}
		return cachedir.NewFolder(dir)
	})
	if errors.Is(err, errand.ErrLate) {
		return fmt.Errorf("the disk of the cache directory %s hangs: %w. Choose another with --cache-dir", dir, err)
	} else if err != nil && !cachedir.DiskFault(err) {
		return err
	}
	cache.Address = control.CacheAddress(dir)
	cachedir.Sweep(dir)
	if err != nil && cachedir.Prepare(dir) == nil {
		k.folder, err = cachedir.NewFolder(dir) // A dead job's scratch may be what filled the disk.
	}
	switch {
	case err == nil:
		spec.ID = k.folder.ID
	case spec.Scratch != nil:
		return fmt.Errorf("cannot reserve scratch: %w. Choose another disk with --cache-dir, or leave out --scratch", err)
	default:
		spec.ID = cachedir.NewID()
		k.warnings = append(k.warnings, fmt.Sprintf("%v. Reads go to the origin until it recovers", err))
	}
	return nil
}

func (k *Keeper) makeScratch() error {
	spec := &k.options.Mount
	if spec.Scratch == nil {
		return nil
	}
	path, err := k.folder.MakeScratch(spec.User)
	if err != nil {
		return fmt.Errorf("cannot reserve scratch: %w", err)
	}
	spec.TTL, spec.LocalLocks, spec.Atomic, spec.NoPassthrough, spec.ReadOnly = control.Forever, true, nil, true, false
	root, err := openOrigin(path) // As ourselves: the job's user may not enter the cache directory.
	if err != nil {
		return fmt.Errorf("cannot open the scratch folder %s: %w", path, cause(err))
	}
	k.useOrigin(root)
	return nil
}
