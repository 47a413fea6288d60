package stagein

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"stagefs/internal/origin"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/await"
	"stagefs/internal/sys/copying"
	"stagefs/internal/sys/errand"
	"stagefs/internal/treedir"
)

// ErrNoRoom means that the tree does not fit the cache.
var ErrNoRoom = errors.New("it does not fit the cache")

// Form is how a job is shown a tree. Each form has trees of its own.
type Form int

const (
	// InPlace is a read-only bind at Request.At.
	InPlace Form = iota
	// Elsewhere is a read-only bind at another path. Relative links that leave the tree are made absolute.
	Elsewhere
	// Linked is Elsewhere by a symbolic link, which cannot be read-only. So nothing in the tree has a write bit.
	Linked
)

// Request asks for a tree. Its paths are absolute, with symbolic links resolved.
type Request struct {
	Source string // a directory or an archive
	At     string // the directory that the tree stands for; for a directory it is Source
	Form   Form
	// Through, if set, is another way to Source, such as a shared mount. File data is read from there.
	Through string

	Cache   control.CacheSpec
	User    *origin.Identity // set when root stages for someone else, who then owns the files
	Timeout time.Duration    // for a silent origin; zero waits for ever
	// Show, if set, is called twice a second from another goroutine, and never after Stage has returned.
	Show func(copying.Progress)
}

// key is the same for requests that can use each other's trees.
func (r Request) key() string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %d", r.Source, r.Form)
	if r.Form != InPlace {
		fmt.Fprintf(hash, " %q", r.At)
	}
	if r.User != nil {
		fmt.Fprintf(hash, " %d", r.User.UID)
	}
	// The files get this group, and the rights that they show depend on it.
	fmt.Fprintf(hash, " :%d", r.reader().GID)
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// reader is the user who reads the source, and owns the tree.
func (r Request) reader() *origin.Identity { return cmp.Or(r.User, origin.Self()) }

// manyFiles is a tree whose survey takes memory that the job would miss.
const manyFiles = 100_000

// Tree is a whole, checked copy, which is not evicted before Close.
type Tree struct {
	Dir          string // to bind or link
	Files, Bytes int64
	Fetched      int64 // the bytes that this call read of the source
	Warnings     []string
	// Hold keeps the tree for as long as any process has a duplicate of it.
	Hold *os.File

	generation treedir.Generation
	sealed     func() error // waits until it is whole
}

// HoldWhileExists keeps the tree after Close, for as long as there is something at path. The daemon
// looks at that path, so it must not lead through an origin or a mount of ours.
func (t *Tree) HoldWhileExists(path string) error { return t.generation.HoldWhileExists(path) }

// Close waits until a new tree is safe on the disk, and lets go of it. An error means that the disk has
// failed to store it, so the job may have read wrong data.
func (t *Tree) Close() error {
	defer t.Hold.Close()
	err := errand.Do(diskLimit, nil, func() error {
		_ = t.generation.Touch()
		return t.sealed()
	})
	if errors.Is(err, errand.ErrLate) { // A slow disk costs only the next job's time.
		return nil
	}
	return err
}

// Stage returns the tree that matches the source now, and makes it if need be. Its errors name the
// cause and the fix, and leave it to the caller to name the source.
func Stage(ctx context.Context, r Request) (*Tree, error) {
	dir, err := prepareCache(r)
	if err != nil {
		return nil, err
	}
	r.Cache.Dir = control.Path(dir)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go watchDisk(ctx, dir, cancel)

	// The work has a goroutine of its own, because a call on a hung disk cannot be given up.
	var tree *Tree
	var progress copying.Counter
	done := make(chan struct{})
	go func() {
		defer close(done)
		tree, err = stage(ctx, r, &progress)
	}()
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			if err == nil && (tree.Fetched > 0 || tree.Files > manyFiles) {
				go debug.FreeOSMemory() // This process only waits from now on, and counts against the job's memory.
			}
			return tree, err
		case <-ctx.Done():
			if await.Closed(clearUpLimit, done) && err == nil {
				_ = tree.Close()
			}
			return nil, context.Cause(ctx)
		case <-ticker.C:
			if r.Show != nil {
				r.Show(progress.Progress())
			}
		}
	}
}

func prepareCache(r Request) (string, error) {
	dir, err := errand.Run(diskLimit, nil, func() (string, error) {
		dir, err := cachedir.Check(string(r.Cache.Dir), cachedir.Use{Origin: r.Source, Point: r.At, Sized: r.Cache.Size != nil})
		if err != nil {
			return "", err
		}
		return dir, cachedir.Prepare(dir)
	})
	if errors.Is(err, errand.ErrLate) {
		err = hangs(string(r.Cache.Dir), err)
	}
	return dir, err
}

// watchDisk ends the work if the disk stops taking writes.
func watchDisk(ctx context.Context, dir string, cancel context.CancelCauseFunc) {
	for !await.Closed(beat, ctx.Done()) {
		err := errand.Do(diskLimit, nil, func() error { return os.Chtimes(dir, time.Now(), time.Time{}) })
		if errors.Is(err, errand.ErrLate) {
			cancel(hangs(dir, err))
		}
	}
}

func hangs(dir string, cause error) error {
	return fmt.Errorf("the disk of the cache directory %s hangs: %w. Choose another with --cache-dir", dir, cause)
}

func stage(ctx context.Context, r Request, progress *copying.Counter) (*Tree, error) {
	from, err := openSource(ctx, r, progress)
	if err != nil {
		return nil, err
	}
	defer from.close()
	// A failed survey ends the wait for another job's tree.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	survey := sync.OnceValues(func() (*listing, error) { return from.survey(mostRoom(r.Cache)) })
	go func() {
		if _, err := survey(); err != nil {
			cancel(err)
		}
	}()

	line := lineage{cacheDir: string(r.Cache.Dir), key: r.key(), progress: progress}
	for {
		last, next, err := line.last(ctx, from.stillAnswers)
		if err != nil {
			return nil, err
		}
		intact := last.isIntact()
		wanted, err := survey()
		if err != nil {
			last.release()
			return nil, err
		}
		from.keepInUse(wanted, last)
		if intact && last.manifest.Source.equal(wanted.fingerprints) {
			_ = last.Touch()
			return newTree(last.Generation, last.hold, last.manifest), nil
		}
		m := maker{request: r, from: from, wanted: wanted, base: last}
		tree, err := m.make(ctx, next)
		if !errors.Is(err, errLostRace) {
			return tree, err
		}
	}
}

var errLostRace = errors.New("another job is making it")

func newTree(g treedir.Generation, hold *os.File, m manifest) *Tree {
	return &Tree{Dir: g.Files(), Files: m.Files, Bytes: m.Bytes, Warnings: m.Warnings, Hold: hold, generation: g, sealed: func() error { return nil }}
}
