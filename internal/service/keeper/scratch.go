package keeper

import (
	"fmt"
	"path/filepath"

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

// Outputs is the part of a scratch that outlives its mount, unless it is released.
type Outputs struct {
	Path     string
	mountDir *cachedir.MountDir
}

// MakeOutputs makes the directory for a job's outputs in a scratch mount.
func (k *Keeper) MakeOutputs(destination string) (Outputs, error) {
	path, err := k.mountDir.MakeOutputs(destination)
	return Outputs{Path: path, mountDir: k.mountDir}, err
}

// Release lets the outputs go with the scratch, once all have reached their destination.
func (o Outputs) Release() { o.mountDir.ReleaseOutputs() }

// NoteTemporary records a temporary file on the origin, for the sweep after a kill. A note that
// cannot be written costs only that.
func (o Outputs) NoteTemporary(path string) {
	_ = cachedir.NoteSave(o.mountDir.File, filepath.Base(path), cachedir.Note{Temporary: control.Path(path)})
}

// ForgetTemporary undoes NoteTemporary.
func (o Outputs) ForgetTemporary(path string) {
	cachedir.ForgetSave(o.mountDir.File, filepath.Base(path))
}
