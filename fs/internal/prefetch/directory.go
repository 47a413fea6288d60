package prefetch

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

const (
	// missesBeforeListing is how many calls a program makes in a small directory before it is listed.
	missesBeforeListing = 3
	// statsPerLookup is how many attributes are fetched ahead for each one that a program asks for.
	statsPerLookup = 8
	// leastReplanAfter keeps a short TTL from making a directory's prefetch start over all the time.
	leastReplanAfter = 10 * time.Second
)

// Use is a program's use of a path.
type Use struct {
	Path    string
	As      *origin.Identity
	DirSize int64 // of the directory that holds it
	Missed  bool  // the program had to wait for the origin
}

// phase is how far one kind of work has got in a directory.
type phase uint8

const (
	unwanted phase = iota
	wanted
	planning
	planned
)

// queue is the names in a directory that still need one kind of work.
type queue struct {
	phase  phase
	names  []string
	recent [3]string // the last names that a program missed, the latest last
	misses int
}

func (q *queue) miss(name string) {
	q.misses++
	q.recent = [3]string{q.recent[1], q.recent[2], name}
}

func (q *queue) want() { q.phase = max(q.phase, wanted) }

func (q *queue) pop() (name string) {
	name, q.names = q.names[0], q.names[1:]
	if len(q.names) == 0 {
		q.names = nil
	}
	return name
}

// directory is what programs have done in one directory, and the work that follows from it.
type directory struct {
	path  string
	as    *origin.Identity
	since time.Time
	busy  bool

	listedByProgram bool
	lookups, opens  int
	missingNames    int // lookups that the origin answered with "not found"
	fileSize        int64

	listing    phase
	attributes queue
	statCredit int
	files      queue
}

func (a *Ahead) directoryLocked(path string, as *origin.Identity) *directory {
	d := a.dirs[path]
	if d == nil {
		if len(a.dirs) == maxDirectories {
			clear(a.dirs)
		}
		d = &directory{path: strings.Clone(path), since: time.Now()}
		a.dirs[d.path] = d
	}
	// What was fetched ahead has expired, so a program that comes back needs the same again.
	if a.ttl > 0 && !d.busy && time.Since(d.since) > max(a.ttl, leastReplanAfter) {
		d = &directory{path: d.path, since: time.Now(), listedByProgram: d.listedByProgram}
		a.dirs[d.path] = d
	}
	d.as = as
	return d
}

// missesToList grows with the directory, because a large one is dear to list.
func missesToList(dirSize int64) int { return missesBeforeListing + int(dirSize>>16) }

// LookedUp notes a lookup, which found a file of that kind or, with zero, none.
func (a *Ahead) LookedUp(use Use, kind uint32) {
	if a.ttl == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	dir, name := split(use.Path)
	a.walk.lookedUp(dir, name)
	if !use.Missed && a.dirs[dir] == nil {
		return
	}
	d := a.directoryLocked(dir, use.As)
	switch {
	case kind != 0:
		d.lookups++
		d.statCredit += statsPerLookup
		if use.Missed {
			d.attributes.miss(name)
		}
	case use.Missed:
		d.missingNames++
	}
	if d.attributes.misses+d.missingNames >= missesToList(use.DirSize) {
		d.listing = max(d.listing, wanted)
	}
	// A program that opens what it looks up is served by the prefetch of files, which looks them up too.
	onlyStats := 2*d.opens < d.lookups-1
	if onlyStats && d.attributes.misses >= missesToList(use.DirSize) {
		d.attributes.want()
	}
	a.markBusyLocked(d)
	a.startLocked()
}

func (a *Ahead) nextInDirectoryLocked(d *directory) task {
	c := backgroundCaller(d.as)
	switch {
	case d.files.phase == wanted:
		return a.planLocked(d, &d.files, func(e inode.Entry) bool { return e.Kind == unix.S_IFREG })
	case d.attributes.phase == wanted:
		return a.planLocked(d, &d.attributes, func(inode.Entry) bool { return true })
	case d.listing == wanted:
		d.listing = planned
		return func() { _, _ = a.tree.List(c, d.path) }
	case len(d.files.names) > 0 && a.files.left > 0:
		return a.warmLocked(d, d.files.pop())
	case len(d.attributes.names) > 0 && d.statCredit > 0:
		d.statCredit--
		path := join(d.path, d.attributes.pop())
		return func() { _, _ = a.tree.Stat(c, path) }
	}
	return nil
}

// planLocked returns the task that lists a directory and fills a queue with the entries that match.
func (a *Ahead) planLocked(d *directory, q *queue, match func(inode.Entry) bool) task {
	q.phase = planning
	d.listing = planned
	c, recent := backgroundCaller(d.as), q.recent
	return func() {
		var names []string
		if listing, err := a.tree.List(c, d.path); err == nil {
			names = inReadingOrder(listing, recent, match)
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		q.phase = planned
		q.names = names
		a.markBusyLocked(d)
	}
}

// inReadingOrder lists the entries that match, starting after the latest name. Programs go through a
// directory either by name or as it is listed, and the recent names tell which.
func inReadingOrder(listing *inode.Listing, recent [3]string, match func(inode.Entry) bool) (names []string) {
	for entry := range listing.After(0) {
		if match(entry) {
			names = append(names, entry.Name)
		}
	}
	at := slices.Index(names, recent[2])
	before := func(steps int) string { return names[max(0, at-steps)] }
	goesAsListed := at >= 0 && (recent[1] == "" && at == 0 || recent[1] == before(1) && (recent[0] == "" || recent[0] == before(2)))
	if !goesAsListed {
		slices.Sort(names)
		at, _ = slices.BinarySearch(names, recent[2])
	}
	at = min(at+1, len(names))
	return slices.Concat(names[at:], names[:at])
}
