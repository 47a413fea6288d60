package cachedir

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// Folder is a live mount's locked folder.
type Folder struct {
	ID   string
	File *os.File // holds the lock, as does every duplicate of it
}

// NewID names a mount.
func NewID() string { return rand.Text() }

// NewFolder makes and locks a folder in a prepared cache directory.
func NewFolder(dir string) (*Folder, error) {
	var err error
	for range 20 {
		var folder *Folder
		// Until it is locked, a sweep may take the folder for a dead mount's.
		if folder, err = tryFolder(dir); err == nil {
			return folder, nil
		} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.EWOULDBLOCK) {
			break
		}
	}
	return nil, failed(dir, err)
}

func tryFolder(dir string) (*Folder, error) {
	id := NewID()
	path := filepath.Join(dir, mountsName, id)
	if err := os.Mkdir(filepath.Dir(path), private); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := os.Mkdir(path, private); err != nil {
		return nil, err
	}
	file, err := lockFolder(path)
	if err != nil {
		return nil, err
	}
	return &Folder{ID: id, File: file}, nil
}

// lockFolder fails unless the folder is still there once the lock is ours.
func lockFolder(path string) (*os.File, error) {
	file, err := openFolder(path)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		_, err = os.Lstat(path)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// MakeScratch makes the private folder behind a scratch mount, for owner if that is set.
func (f *Folder) MakeScratch(owner *origin.Identity) (string, error) {
	path := filepath.Join(f.File.Name(), "scratch")
	err := os.Mkdir(path, private)
	if err == nil && owner != nil {
		err = os.Lchown(path, int(owner.UID), int(owner.GID))
	}
	if err != nil {
		return "", failed(filepath.Dir(filepath.Dir(f.File.Name())), err)
	}
	return path, nil
}

// Remove clears up after a mount that has ended, and closes the folder.
func (f *Folder) Remove() {
	clearFolder(f.File.Name(), nil)
	_ = f.File.Close()
}

// Release closes the folder, and removes it unless a daemon still uses it.
func (f *Folder) Release() {
	_ = f.File.Close()
	sweepFolder(f.File.Name(), nil)
}
