package cachedir

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/sys/await"
)

// probeLimit bounds the wait for a ledger that was stopped in the middle of a probe.
const probeLimit = 200 * time.Millisecond

// MountDir is a live mount's locked directory.
type MountDir struct {
	ID   string
	File *os.File // holds the lock, as does every duplicate of it
}

// NewID names a mount.
func NewID() string { return rand.Text() }

// NewMountDir makes and locks a directory in a prepared cache directory.
func NewMountDir(dir string) (*MountDir, error) {
	var err error
	for range 20 {
		var mountDir *MountDir
		mountDir, err = tryMountDir(dir)
		if err == nil {
			return mountDir, nil
		}
		// Until it is locked, a sweep may take the directory for a dead mount's.
		swept := errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EWOULDBLOCK)
		if !swept {
			break
		}
	}
	return nil, failed(dir, err)
}

func tryMountDir(dir string) (*MountDir, error) {
	id := NewID()
	path := filepath.Join(dir, mountsName, id)
	if err := os.Mkdir(filepath.Dir(path), private); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := os.Mkdir(path, private); err != nil {
		return nil, err
	}
	file, err := lockDirectory(path)
	if err != nil {
		return nil, err
	}
	return &MountDir{ID: id, File: file}, nil
}

// lockDirectory fails unless the directory is still there once the lock is ours.
func lockDirectory(path string) (*os.File, error) {
	file, err := openDirectory(path)
	if err != nil {
		return nil, err
	}
	err = lockPastProbes(int(file.Fd()))
	if err == nil {
		_, err = os.Lstat(path)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// lockPastProbes takes an exclusive lock unless someone else has one. The cache's ledger tells live
// mounts from dead ones by taking a shared lock for an instant, which must not pass for a keeper's.
func lockPastProbes(fd int) (err error) {
	await.Until(probeLimit, func() bool {
		err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return true
		}
		onlyProbed := unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) == nil
		_ = unix.Flock(fd, unix.LOCK_UN)
		return !onlyProbed
	})
	return err
}

// MakeScratch makes the private directory behind a scratch mount, for owner if that is set.
func (d *MountDir) MakeScratch(owner *origin.Identity) (string, error) {
	path := filepath.Join(d.File.Name(), scratchName)
	err := os.Mkdir(path, private)
	if err == nil && owner != nil {
		err = os.Lchown(path, int(owner.UID), int(owner.GID))
	}
	if err != nil {
		return "", failed(filepath.Dir(filepath.Dir(d.File.Name())), err)
	}
	return path, nil
}

// Remove clears up after a mount that has ended, and closes the directory.
func (d *MountDir) Remove() {
	clearMount(d.File.Name())
	_ = d.File.Close()
}

// Release closes the directory, and removes it unless a server still uses it.
func (d *MountDir) Release() {
	_ = d.File.Close()
	sweepMount(d.File.Name(), nil, func([]string) {})
}
