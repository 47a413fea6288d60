package prefetch

import (
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

const (
	// A walk is noticed once its score reaches walkScore. It is lost again from maxScore after a while.
	walkScore, maxScore = 2, 8
	// Each directory that a walk lists pays for listingsPerStep more ahead of it, up to maxListingsAhead.
	listingsPerStep, maxListingsAhead = 8, 512
	// statsInARow is how many files a program must look up, in the order listed, to be one that stats all.
	statsInARow = 3
	// statBacklog is how many attributes may wait before no more directories are listed.
	statBacklog = 256
)

// walk is the source that follows a program such as find, du or os.walk. Other programs also list a
// directory and then its children, as Python's import does. What marks a walk is that it leaves no
// subdirectory out.
type walk struct {
	everNoticed atomic.Bool

	mu sync.Mutex
	as *origin.Identity
	walkProgress
}

// walkProgress starts afresh when a program begins somewhere else.
type walkProgress struct {
	trail   []walked // from the top of the walk down to the directory that it is in
	score   int      // directories that it has finished, less those that it has left unfinished
	inOrder int      // files in a row that were looked up as listed

	credit   int
	toList   pathDeque // the next one last
	toStat   pathDeque // the next one first
	expanded map[pathHash]bool
}

// walked is a directory that the walk is in or below.
type walked struct {
	path      string
	listing   *inode.Listing
	unvisited int    // subdirectories
	cursor    uint64 // the cookie of the last name that was looked up
	statsDone bool
}

func (w *walk) wasEverNoticed() bool { return w.everNoticed.Load() }

func (w *walk) forget() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.walkProgress = walkProgress{}
	w.everNoticed.Store(false)
}

func (w *walk) listed(path string, as *origin.Identity, listing *inode.Listing, subdirs []string, count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.as = as
	w.enter(walked{path: path, listing: listing, unvisited: count, statsDone: w.isExpanded(path)})
	if !w.isExpanded(path) {
		w.queueListings(subdirs)
	}
	w.expand(path)
	if w.isNoticed() {
		w.everNoticed.Store(true)
		w.credit = min(w.credit+listingsPerStep, maxListingsAhead)
	}
	w.statTrail()
}

func (w *walk) lookedUp(path string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.statsAll() {
		return
	}
	dir, name := split(path)
	at := slices.IndexFunc(w.trail, func(in walked) bool { return in.path == dir })
	if at < 0 {
		return
	}
	in := &w.trail[at]
	entry, listed := in.listing.Find(name)
	if !listed {
		return
	}
	if entry.Kind != unix.S_IFDIR {
		w.inOrder++
		if !in.listing.Follows(in.cursor, entry) {
			w.inOrder = 0
		}
	}
	in.cursor = entry.Cookie
	w.statTrail()
}

func (w *walk) next() (hint, supply) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := backgroundCaller(w.as)
	for w.mayListAhead() {
		path := w.toList.popLast()
		if !w.isExpanded(path) {
			w.expand(path)
			w.credit--
			done := func(result outcome) { w.listedAhead(path, result) }
			return hint{action: list, path: path, caller: c, onlyIfSmall: true, done: done}, ready
		}
	}
	if len(w.toStat.paths) == 0 {
		return hint{}, waiting
	}
	return hint{action: stat, path: w.toStat.popFirst(), caller: c}, ready
}

func (w *walk) listedAhead(path string, result outcome) {
	if result.err != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.expanded, hashOf(path)) // The walk is then followed from the program's own listing.
		return
	}
	subdirs, _ := subdirsOf(path, result.listing)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queueListings(subdirs)
	if w.statsAll() {
		w.queueStats(path, result.listing, 0)
	}
}

// subdirsOf counts a directory's subdirectories, and gives as many of the first as a queue can hold.
func subdirsOf(dir string, listing *inode.Listing) (paths []string, count int) {
	var first pathDeque
	for entry := range listing.After(0) {
		if entry.Kind == unix.S_IFDIR {
			count++
			first.push(join(dir, entry.Name))
		}
	}
	return first.paths, count
}

func (p *walkProgress) isNoticed() bool { return p.score >= walkScore }

func (p *walkProgress) statsAll() bool { return p.inOrder >= statsInARow }

func (p *walkProgress) mayListAhead() bool {
	return p.isNoticed() && p.credit > 0 && len(p.toList.paths) > 0 && len(p.toStat.paths) < statBacklog
}

// enter scores the directories that the walk has left to get to this one.
func (p *walkProgress) enter(dir walked) {
	parent, _ := split(dir.path)
	for len(p.trail) > 0 {
		last := len(p.trail) - 1
		in := &p.trail[last]
		if in.path == parent && dir.path != "." {
			in.unvisited--
			break
		}
		if in.unvisited <= 0 {
			p.score = min(p.score+1, maxScore)
		} else {
			p.score = max(p.score-1, 0)
		}
		p.trail = slices.Delete(p.trail, last, last+1)
	}
	if len(p.trail) == 0 {
		*p = walkProgress{}
	}
	p.trail = append(p.trail, dir)
}

func (p *walkProgress) queueListings(subdirs []string) {
	for _, path := range slices.Backward(subdirs) {
		p.toList.push(path)
	}
}

func (p *walkProgress) isExpanded(path string) bool { return p.expanded[hashOf(path)] }

// expand notes that a directory needs no listing any more.
func (p *walkProgress) expand(path string) {
	if p.expanded == nil || len(p.expanded) == maxRemembered {
		p.expanded = map[pathHash]bool{}
	}
	p.expanded[hashOf(path)] = true
}

// statTrail queues the attributes that the walk has yet to ask for in the directories that it is in.
func (p *walkProgress) statTrail() {
	if !p.statsAll() || !p.isNoticed() {
		return
	}
	for i := range slices.Backward(p.trail) {
		if in := &p.trail[i]; !in.statsDone {
			in.statsDone = true
			p.queueStats(in.path, in.listing, in.cursor)
		}
	}
}

// queueStats leaves out subdirectories, which are looked up when they are listed.
func (p *walkProgress) queueStats(dir string, listing *inode.Listing, after uint64) {
	for entry := range listing.After(after) {
		if entry.Kind != unix.S_IFDIR && !p.toStat.push(join(dir, entry.Name)) {
			return
		}
	}
}
