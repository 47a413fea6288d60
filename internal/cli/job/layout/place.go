package layout

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// PackagedPlace is made for all users by the packages' tmpfiles.d entry.
const PackagedPlace = "/run/stagefs-run"

// cleanedPlaces are where jobs and cleaners delete whatever they find.
var cleanedPlaces = []string{"/tmp", "/var/tmp", "/dev/shm"}

// Exposure says who could walk from a root directory into an origin.
type Exposure int

// The kinds of Exposure.
const (
	ToNobody Exposure = iota // no origin is served there
	ToUser
	ToRoot
)

// Places lists where a root directory may go, best first. They are short, because programs put
// sockets in TMPDIR. Only mount points are kept there, so a tmpfs will do.
func Places(exposure Exposure) []string {
	places := []string{PackagedPlace}
	if exposure >= ToUser {
		places = append(places, "/run", "/run/lock")
	}
	if exposure == ToRoot {
		// The user's own directory comes last, because logind removes it when they log out.
		places = append(places, fmt.Sprint("/run/user/", os.Geteuid()))
	}
	return append(places, cleanedPlaces...)
}

const (
	rootPrefix = "stagefs-job."
	innerName  = "/r"
	// unlistable lets the owner use the names that it knows, and stops `rm -rf /tmp/*` and `find /tmp`.
	unlistable = 0o300
)

// Root is the root directory of one run. It cannot be listed, so it cannot be opened and locked
// either. An outer directory is locked in its place, for as long as the run lives.
type Root struct {
	Path    string
	Outer   string
	Cleaned bool     // it is in a directory for temporary files
	Later   []string // the places to try if this one turns out not to take mounts
	lock    *os.File
}

// MakeRoot makes a root directory in the first of the places that takes one.
func MakeRoot(places []string, unfit func(place string) bool) (*Root, error) {
	err := errors.New("each is inside an origin")
	for i, place := range places {
		resolved, failed := filepath.EvalSymlinks(place)
		if failed != nil || unfit(resolved) {
			continue
		}
		var r *Root
		r, err = makeRootIn(resolved)
		if err == nil {
			r.Cleaned = slices.Contains(cleanedPlaces, place)
			r.Later = places[i+1:]
			return r, nil
		}
	}
	return nil, fmt.Errorf("cannot make a directory for mount points in any of %v: %w", places, err)
}

func makeRootIn(place string) (r *Root, err error) {
	for range 3 { // Another job's sweep may take a directory before it is locked.
		outer := filepath.Join(place, rootPrefix+rand.Text()[:6])
		r = &Root{Outer: outer, Path: outer + innerName}
		err = os.Mkdir(outer, 0o700)
		if err != nil {
			continue
		}
		r.lock, err = TryLock(outer)
		if err != nil {
			_ = os.Remove(outer)
			continue
		}
		err = os.Mkdir(r.Path, unlistable)
		if err == nil {
			return r, nil
		}
		r.Remove()
	}
	return nil, err
}

// Seal makes the directories on the way to the origins read-only. A job that put its results under
// $STAGEFS_ROOT, but in no origin, would otherwise write them on this node and lose them.
func (r *Root) Seal(origins []string) {
	for _, origin := range origins {
		for dir := filepath.Dir(origin); dir != "/"; dir = filepath.Dir(dir) {
			_ = os.Chmod(r.Path+dir, 0o555)
		}
	}
	_ = os.Chmod(r.Path, unlistable&^0o200)
}

// IsRoot tells whether path has the form of a run's root directory.
func IsRoot(path string) bool {
	outer, isInner := strings.CutSuffix(path, innerName)
	return isInner && strings.HasPrefix(filepath.Base(outer), rootPrefix)
}

// Remove also takes down any mount that a killed supervisor has left.
func (r *Root) Remove() {
	ctx, cancel := context.WithTimeout(context.Background(), sweepLimit)
	defer cancel()
	_ = Clear(ctx, r.Outer)
	_ = r.lock.Close()
}

// SweepRoots removes the root directories of this user's jobs that were killed whole.
func SweepRoots() {
	for _, place := range Places(ToRoot) {
		place, err := filepath.EvalSymlinks(place)
		if err != nil {
			continue
		}
		paths, _ := filepath.Glob(filepath.Join(place, rootPrefix+"??????"))
		for _, path := range paths {
			if !isOwnDirectory(path) {
				continue
			}
			lock, err := TryLock(path)
			if err == nil {
				(&Root{Outer: path, lock: lock}).Remove()
			}
		}
	}
}

func isOwnDirectory(path string) bool {
	var stat syscall.Stat_t
	if err := syscall.Lstat(path, &stat); err != nil {
		return false
	}
	isDirectory := stat.Mode&syscall.S_IFMT == syscall.S_IFDIR
	closedToOthers := stat.Mode&0o077 == 0
	return isDirectory && closedToOthers && int(stat.Uid) == os.Geteuid()
}
