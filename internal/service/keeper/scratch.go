package keeper

import (
	"fmt"

	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
)

// makeScratch makes the private directory behind a scratch mount, and uses it as the origin.
func (k *Keeper) makeScratch() error {
	spec := &k.options.Mount
	if spec.Scratch == nil {
		return nil
	}
	path, err := k.mountDir.MakeScratch(spec.User)
	if err != nil {
		return fmt.Errorf("cannot reserve scratch: %w", err)
	}
	spec.TTL = control.Forever
	spec.LocalLocks = true
	spec.Atomic = nil
	spec.NoPassthrough = true
	spec.ReadOnly = false
	root, err := openOrigin(path) // As ourselves: the job's user may not enter the cache directory.
	if err != nil {
		return fmt.Errorf("cannot open the scratch directory %s: %w", path, cause(err))
	}
	k.useOrigin(root)
	return nil
}

// ScratchError says why a scratch cannot be had and what to do, in words that need no addition.
type ScratchError struct{ error }

func (e ScratchError) Unwrap() error { return e.error }

// ScratchDirectory is the plain directory behind a scratch mount.
func (k *Keeper) ScratchDirectory() string { return string(k.options.Mount.Origin) }

// MakeOutputs makes the local layer of a --stage-out directory in a scratch mount.
func (k *Keeper) MakeOutputs(destination string) (*cachedir.Outputs, error) {
	return k.mountDir.MakeOutputs(destination)
}
