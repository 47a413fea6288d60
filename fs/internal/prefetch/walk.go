package prefetch

import (
	"slices"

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
	// maxQueued bounds the memory of each of a walk's two queues.
	maxQueued = 100_000
	// statBacklog is how many attributes may wait before no more directories are listed.
	statBacklog = 256
)

// walk follows a program such as find, du or os.walk. Other programs also list a directory and then
// its children, as Python's import does. What marks a walk is that it leaves no subdirectory out.
type walk struct {
	as          *origin.Identity
	trail       []walked // from the top of the walk down to the directory that it is in
	score       int      // directories that it has finished, less those that it has left unfinished
	everNoticed bool
	inOrder     int // files in a row that were looked up as listed

	credit   int
	toList   []string // the next one last
	toStat   []string // the next one first
	expanded map[string]bool
}

// walked is a directory that the walk is in or below.
type walked struct {
	path      string
	listing   *inode.Listing
	unvisited int    // subdirectories
	cursor    uint64 // the cookie of the last name that was looked up
	statsDone bool
}

func (w *walk) noticed() bool { return w.score >= walkScore }

func (w *walk) statsAll() bool { return w.inOrder >= statsInARow }

// Listed notes that a program has listed a directory. It takes time in proportion to the listing.
func (a *Ahead) Listed(path string, as *origin.Identity, listing *inode.Listing) {
	subdirs := subdirsOf(path, listing)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.directoryLocked(path, as).listedByProgram = true
	w := &a.walk
	w.as = as
	w.enter(walked{path: path, listing: listing, unvisited: len(subdirs), statsDone: w.expanded[path]})
	if a.ttl == 0 {
		return
	}
	if !w.expanded[path] {
		w.push(subdirs)
	}
	w.expand(path)
	if w.noticed() {
		w.credit = min(w.credit+listingsPerStep, maxListingsAhead)
	}
	w.statTrail()
	a.startLocked()
}

func subdirsOf(dir string, listing *inode.Listing) (paths []string) {
	for entry := range listing.After(0) {
		if entry.Kind == unix.S_IFDIR {
			paths = append(paths, join(dir, entry.Name))
		}
	}
	return paths
}

func (w *walk) enter(dir walked) {
	parent, _ := split(dir.path)
	for len(w.trail) > 0 {
		last := &w.trail[len(w.trail)-1]
		if last.path == parent && dir.path != "." {
			last.unvisited--
			break
		}
		if last.unvisited <= 0 {
			w.score = min(w.score+1, maxScore)
		} else {
			w.score = max(w.score-1, 0)
		}
		w.trail = w.trail[:len(w.trail)-1]
	}
	if len(w.trail) == 0 { // It has begun somewhere else.
		*w = walk{as: w.as, everNoticed: w.everNoticed}
	}
	w.trail = append(w.trail, dir)
	w.everNoticed = w.everNoticed || w.noticed()
}

func (w *walk) push(subdirs []string) {
	for _, path := range slices.Backward(subdirs) {
		if len(w.toList) < maxQueued {
			w.toList = append(w.toList, path)
		}
	}
}

// expand notes that a directory needs no listing any more.
func (w *walk) expand(path string) {
	if w.expanded == nil || len(w.expanded) == maxQueued {
		w.expanded = map[string]bool{}
	}
	w.expanded[path] = true
}

func (w *walk) lookedUp(dir, name string) {
	for i := len(w.trail) - 1; i >= 0 && !w.statsAll(); i-- {
		in := &w.trail[i]
		if in.path != dir {
			continue
		}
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
		return
	}
}

// statTrail queues the attributes that the walk has yet to ask for in the directories that it is in.
func (w *walk) statTrail() {
	for i := len(w.trail) - 1; i >= 0 && w.statsAll() && w.noticed(); i-- {
		if in := &w.trail[i]; !in.statsDone {
			in.statsDone = true
			w.queueStats(in.path, in.listing, in.cursor)
		}
	}
}

// queueStats leaves out subdirectories, which are looked up when they are listed.
func (w *walk) queueStats(dir string, listing *inode.Listing, after uint64) {
	for entry := range listing.After(after) {
		if entry.Kind != unix.S_IFDIR && len(w.toStat) < maxQueued {
			w.toStat = append(w.toStat, join(dir, entry.Name))
		}
	}
}

func (a *Ahead) nextInWalkLocked() task {
	w := &a.walk
	c := backgroundCaller(w.as)
	for w.noticed() && w.credit > 0 && len(w.toList) > 0 && len(w.toStat) < statBacklog {
		path := w.toList[len(w.toList)-1]
		w.toList = w.toList[:len(w.toList)-1]
		if !w.expanded[path] {
			w.expand(path)
			w.credit--
			return func() { a.listAhead(c, path) }
		}
	}
	if len(w.toStat) == 0 {
		return nil
	}
	path := w.toStat[0]
	w.toStat = w.toStat[1:]
	return func() { _, _ = a.tree.Stat(c, path) }
}

func (a *Ahead) listAhead(c origin.Caller, path string) {
	listing, err := a.tree.List(c, path)
	if err != nil {
		return
	}
	subdirs := subdirsOf(path, listing)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.walk.push(subdirs)
	if a.walk.statsAll() {
		a.walk.queueStats(path, listing, 0)
	}
}
