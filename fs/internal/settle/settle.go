// Package settle tells whether a version of a file can be told from every later one, without
// trusting the origin's clock to agree with ours.
//
// A version is its inode, size, mtime and ctime. Where times are whole seconds, as on Lustre, a
// rewrite within the same second leaves all four as they were. So bytes are safe to keep only if
// the origin's clock had moved past the ctime when they were read. Every ctime that we see is a time
// that the origin's clock has reached, which settles most files at once, and so does a long rest.
// What is read of the others is read once more a little later, and dropped if it differs.
package settle

import (
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"stagefs/cache"
	"stagefs/fs/internal/served"
	"stagefs/internal/origin"
	"stagefs/internal/sys/await"
)

// workers is how many files are read again at once.
const workers = 32

// Files is what a Checker needs of its mount. Paths are absolute.
type Files interface {
	// Unchanged reports whether a version still has those bytes.
	Unchanged(path string, as *origin.Identity, version cache.Version, ranges []served.Fingerprint) bool
	// Distrust drops all that is held of a file.
	Distrust(path string)
	// LookAgain gives up a version, and its copy, if the file has been edited.
	LookAgain(path string, as *origin.Identity, version cache.Version)
	// ShowsEditsLate reports whether even a new open may find that version for a moment after an edit.
	ShowsEditsLate(version cache.Version) bool
}

// Checker is one mount's knowledge of the origin's clock, and the fetches that wait to be confirmed.
type Checker struct {
	files Files
	clock clock

	mu      sync.Mutex
	looks   map[fileVersion]*time.Timer
	looking int // how many looks have left that map, and are running
	pending map[fileVersion]*fetches
	running chan struct{} // closed when nothing is pending any more; nil before that
}

type fileVersion struct {
	path    string
	version cache.Version
}

// fetches is what was read of a version that may not have settled.
type fetches struct {
	as     *origin.Identity
	first  time.Time
	ranges []served.Fingerprint
	taken  bool // it is being confirmed
}

// New knows nothing of the origin's clock yet.
func New(files Files) *Checker {
	return &Checker{files: files, looks: map[fileVersion]*time.Timer{}, pending: map[fileVersion]*fetches{}}
}

// Observe notes a ctime that the origin has just reported.
func (c *Checker) Observe(ctime int64) {
	if origin.IsWholeSecond(ctime) {
		c.clock.observe(ctime, time.Now())
	}
}

// settledAt reports whether a version could no longer change unnoticed at that time.
func (c *Checker) settledAt(version cache.Version, at time.Time) bool {
	return c.clock.settlesIn(version.Ctime, at, time.Now()) == 0
}

// Confirmed reports whether a version has settled, and all that was read of it before then has been
// read again.
func (c *Checker) Confirmed(path string, version cache.Version) bool {
	if !c.settledAt(version, time.Now()) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.pending[fileVersion{path, version}]
	return f == nil || c.settledAt(version, f.first)
}

// AwaitConfirmed waits until a version is confirmed, but for little more than a settle window.
func (c *Checker) AwaitConfirmed(path string, version cache.Version) {
	const rereading = origin.SettleWindow / 4
	await.Until(origin.SettleWindow+rereading, func() bool { return c.Confirmed(path, version) })
}

// Fetched notes bytes that a read which began at start has given.
func (c *Checker) Fetched(path string, as *origin.Identity, version cache.Version, start time.Time, off int64, data []byte) {
	if int64(len(data)) < version.Size {
		c.lookAgainLater(path, as, version)
	}
	if c.settledAt(version, start) {
		return
	}
	fingerprint := served.FingerprintOf(off, data)

	c.mu.Lock()
	defer c.mu.Unlock()
	key := fileVersion{path, version}
	if f := c.pending[key]; f == nil || f.taken {
		c.pending[key] = &fetches{as: as, first: start}
	}
	c.pending[key].ranges = append(c.pending[key].ranges, fingerprint)
	if c.running == nil {
		c.running = make(chan struct{})
		go c.run()
	}
}

func (c *Checker) run() {
	for {
		due, wait := c.takeDue()
		if len(due) == 0 && wait == 0 {
			return
		}
		var group errgroup.Group
		group.SetLimit(workers)
		for key, f := range due {
			group.Go(func() error {
				c.confirm(key, f)
				return nil
			})
		}
		_ = group.Wait()
		if len(due) == 0 {
			time.Sleep(wait)
		}
	}
}

// takeDue returns the fetches whose versions have settled by now, and how long until the next does.
func (c *Checker) takeDue() (due map[fileVersion]*fetches, wait time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	due = map[fileVersion]*fetches{}
	now := time.Now()
	for key, f := range c.pending {
		left := c.clock.settlesIn(key.version.Ctime, now, now)
		switch {
		case c.settledAt(key.version, f.first): // A later ctime has shown that it was old.
			delete(c.pending, key)
		case left == 0:
			f.taken = true
			due[key] = f
		case wait == 0 || left < wait:
			wait = left
		}
	}
	if len(c.pending) == 0 {
		close(c.running)
		c.running = nil
	}
	return due, wait
}

func (c *Checker) confirm(key fileVersion, f *fetches) {
	if !c.files.Unchanged(key.path, f.as, key.version, f.ranges) {
		c.files.Distrust(key.path)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending[key] == f {
		delete(c.pending, key)
	}
}

// Finish waits that long at most for every fetch to be confirmed, and distrusts the rest.
func (c *Checker) Finish(limit time.Duration) {
	deadline := time.Now().Add(limit)
	c.finishLooks(limit)
	c.mu.Lock()
	running := c.running
	c.mu.Unlock()
	if running == nil {
		return
	}
	select {
	case <-running:
	case <-time.After(time.Until(deadline)):
	}
	var paths []string
	c.mu.Lock()
	for key := range c.pending {
		paths = append(paths, key.path)
	}
	c.mu.Unlock()
	for _, path := range paths {
		c.files.Distrust(path)
	}
}
