package job

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"stagefs/internal/cli/job/layout"
)

// cleanedPlaces are where cleaners delete old files. Through a mount that lets root in, they would
// delete the origin's.
var cleanedPlaces = []string{"/tmp", "/var/tmp", "/dev/shm"}

// packagedPlace is made for all users by the packages' tmpfiles.d entry.
const packagedPlace = "/run/stagefs-run"

// rootPlaces are where a job's root directory may go, best first. They are short, because programs
// put sockets in TMPDIR. Only mount points are kept there, so a tmpfs will do.
func rootPlaces(letsRootIn bool) []string {
	places := []string{packagedPlace}
	if letsRootIn {
		// The user's own directory comes last, because logind removes it when they log out.
		places = append(places, "/run", "/run/lock", fmt.Sprint("/run/user/", os.Geteuid()))
	}
	return append(places, cleanedPlaces...)
}

const (
	rootPrefix = "stagefs-job."
	sweepLimit = 2 * time.Second
)

// root is a job's root directory. It is locked for as long as the job's run lives.
type root struct {
	path    string
	lock    *os.File
	cleaned bool // it is in one of the cleanedPlaces
}

func makeRoot(places []string, unfit func(place string) bool) (*root, error) {
	err := errors.New("each is inside an origin")
	for _, place := range places {
		cleaned := slices.Contains(cleanedPlaces, place)
		place, failed := filepath.EvalSymlinks(place)
		if failed != nil || unfit(place) {
			continue
		}
		for range 3 { // Another job's sweep may take a directory before it is locked.
			r := &root{path: filepath.Join(place, rootPrefix+rand.Text()[:6]), cleaned: cleaned}
			err = os.Mkdir(r.path, 0o700)
			if err != nil {
				continue
			}
			r.lock, err = layout.TryLock(r.path)
			if err == nil {
				return r, nil
			}
			_ = os.Remove(r.path)
		}
	}
	return nil, fmt.Errorf("cannot make a directory for mount points in any of %v: %w", places, err)
}

// remove also takes down any mount that a killed supervisor has left.
func (r *root) remove() {
	ctx, cancel := context.WithTimeout(context.Background(), sweepLimit)
	defer cancel()
	_ = layout.Clear(ctx, r.path)
	_ = r.lock.Close()
}

// sweepRoots removes the root directories of this user's jobs that were killed whole.
func sweepRoots() {
	for _, place := range rootPlaces(true) {
		place, err := filepath.EvalSymlinks(place)
		if err != nil {
			continue
		}
		paths, _ := filepath.Glob(filepath.Join(place, rootPrefix+"??????"))
		for _, path := range paths {
			if !isOwnDirectory(path) {
				continue
			}
			lock, err := layout.TryLock(path)
			if err == nil {
				(&root{path: path, lock: lock}).remove()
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
