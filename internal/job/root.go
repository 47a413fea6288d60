package job

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"stagefs/internal/job/layout"
)

// rootPlaces are where a job's root folder may go. They are short, because programs put
// sockets in TMPDIR. Only mount points are kept there, so a tmpfs will do.
var rootPlaces = []string{"/tmp", "/var/tmp", "/dev/shm"}

const (
	rootPrefix = "stagefs-job."
	sweepLimit = 2 * time.Second
)

// root is a job's root folder. It is locked for as long as the job's run lives.
type root struct {
	path string
	lock *os.File
}

func makeRoot(unfit func(place string) bool) (*root, error) {
	err := errors.New("each is inside an origin")
	for _, place := range rootPlaces {
		place, failed := filepath.EvalSymlinks(place)
		if failed != nil || unfit(place) {
			continue
		}
		for range 3 { // Another job's sweep may take a folder before it is locked.
			r := &root{path: filepath.Join(place, rootPrefix+rand.Text()[:6])}
			if err = os.Mkdir(r.path, 0o700); err != nil {
				continue
			}
			if r.lock, err = tryLock(r.path); err == nil {
				return r, nil
			}
			_ = os.Remove(r.path)
		}
	}
	return nil, fmt.Errorf("cannot make a folder for mount points in any of %v: %w", rootPlaces, err)
}

// tryLock is layout.Lock with no wait.
func tryLock(path string) (*os.File, error) {
	expired, cancel := context.WithCancel(context.Background())
	cancel()
	return layout.Lock(expired, path)
}

// remove also takes down any mount that a killed supervisor has left.
func (r *root) remove() {
	ctx, cancel := context.WithTimeout(context.Background(), sweepLimit)
	defer cancel()
	_ = layout.Clear(ctx, r.path)
	_ = r.lock.Close()
}

// sweepRoots removes the root folders of this user's jobs that were killed whole.
func sweepRoots() {
	for _, place := range rootPlaces {
		place, err := filepath.EvalSymlinks(place)
		if err != nil {
			continue
		}
		paths, _ := filepath.Glob(filepath.Join(place, rootPrefix+"??????"))
		for _, path := range paths {
			if !isOwnFolder(path) {
				continue
			}
			if lock, err := tryLock(path); err == nil {
				(&root{path, lock}).remove()
			}
		}
	}
}

func isOwnFolder(path string) bool {
	var stat syscall.Stat_t
	return syscall.Lstat(path, &stat) == nil && stat.Mode&syscall.S_IFMT == syscall.S_IFDIR &&
		int(stat.Uid) == os.Geteuid() && stat.Mode&0o077 == 0
}
