package prefetch

import (
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

const (
	// missesBeforeListing is how many calls a program makes in a small directory before it is listed.
	missesBeforeListing = 3
	// statsPerLookup is how many attributes are fetched ahead for each one that a program asks for.
	statsPerLookup = 8
	// fewSubdirectories is the most that are listed because a program has listed their parent.
	fewSubdirectories = 64
)

// directories is the source that works in the directories that programs work in. It asks for their
// listings, and for the attributes and the small files that the programs have not got to yet.
type directories struct {
	ttl func(path string) time.Duration

	mu        sync.Mutex
	byPath    map[string]*directory
	busy      []*directory // those that may have work, the most recent last
	bytes     int          // the memory of the directories, without their queued names
	nameBytes int          // the memory of those names
	credit    fileCredit
}

// directory is what programs have done in one directory, and the work that follows from it.
type directory struct {
	path    string
	as      *origin.Identity
	since   time.Time
	busy    bool
	dropped bool // it is no longer in byPath

	listedByProgram bool
	parentListed    bool // by a program, so this one is to be listed if it is small
	lookups, opens  int
	missingNames    int   // lookups that the origin answered with "not found"
	fileSize        int64 // of the last file that was missed

	listing    phase
	attributes nameQueue
	statCredit int
	files      nameQueue
}

// phase is how far one kind of work has got in a directory.
type phase uint8

const (
	unwanted phase = iota
	wanted
	started
)

// nameQueue is the names in a directory that still need one kind of work.
type nameQueue struct {
	phase  phase
	names  []string
	bytes  int       // the memory of names, none of which is freed until the last has been taken
	recent [3]string // the last names that a program missed, the latest last
	misses int
}

func (q *nameQueue) miss(name string) {
	q.misses++
	q.recent = [3]string{q.recent[1], q.recent[2], strings.Clone(name)}
}

func (q *nameQueue) want() { q.phase = max(q.phase, wanted) }

func newDirectories(ttl func(path string) time.Duration) *directories {
	return &directories{ttl: ttl, byPath: map[string]*directory{}, credit: newFileCredit()}
}

func (all *directories) forget() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.forgetLocked()
}

func (all *directories) forgetLocked() {
	for _, d := range all.byPath {
		all.dropLocked(d)
	}
	all.busy = nil
}

func (all *directories) dropLocked(d *directory) {
	d.dropped = true
	all.setNamesLocked(&d.attributes, nil, 0)
	all.setNamesLocked(&d.files, nil, 0)
	all.bytes -= d.size()
	delete(all.byPath, d.path)
}

func (d *directory) size() int { return int(unsafe.Sizeof(*d)) + len(d.path) }

// getLocked finds or makes a directory's record.
func (all *directories) getLocked(path string, as *origin.Identity) *directory {
	old := all.byPath[path]
	if old != nil && !all.hasExpired(old) {
		old.as = as
		return old
	}
	d := &directory{path: strings.Clone(path), as: as, since: time.Now()}
	if old != nil {
		d.listedByProgram = old.listedByProgram
		all.dropLocked(old)
	}
	if all.bytes >= maxDirectoryBytes {
		all.forgetLocked()
	}
	all.byPath[d.path] = d
	all.bytes += d.size()
	return d
}

// hasExpired reports whether what was fetched ahead is stale, so that a program needs the same again.
func (all *directories) hasExpired(d *directory) bool {
	ttl := all.ttl(d.path)
	return ttl > 0 && !d.busy && time.Since(d.since) > max(ttl, leastReplanAfter)
}

func (all *directories) markBusyLocked(d *directory) {
	if !d.busy && !d.dropped {
		d.busy = true
		all.busy = append(all.busy, d)
	}
}

// enoughMisses is how many misses start work in a directory. It grows with the directory, because a
// large one is dear to list.
func enoughMisses(dirSize int64, eager bool) int {
	misses := missesBeforeListing
	if eager {
		misses = 1
	}
	return misses + int(dirSize>>16)
}

// onlyStats reports whether programs open fewer than half of the names that they find here.
func (d *directory) onlyStats() bool { return 2*d.opens < d.lookups-1 }

// listed notes a program's listing. A search along a path often goes on in a subdirectory, with several
// names that are missing. Only a listing that is there before the program spares it those calls.
func (all *directories) listed(path string, as *origin.Identity, subdirs []string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.getLocked(path, as).listedByProgram = true
	if all.ttl(path) == 0 || !all.credit.hasProvedUseful() || len(subdirs) > fewSubdirectories {
		return
	}
	for _, subdir := range subdirs {
		d := all.getLocked(subdir, as)
		d.parentListed = d.listing == unwanted
		all.markBusyLocked(d)
	}
}

func (all *directories) lookedUp(use Use, found bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	dir, name := split(use.Path)
	if !use.Missed && all.byPath[dir] == nil {
		return
	}
	d := all.getLocked(dir, use.As)
	switch {
	case found:
		d.lookups++
		d.statCredit += statsPerLookup
		if use.Missed {
			d.attributes.miss(name)
		}
	case use.Missed:
		d.missingNames++
	}
	enough := enoughMisses(use.DirSize, all.credit.hasProvedUseful())
	if d.attributes.misses+d.missingNames >= enough {
		d.listing = max(d.listing, wanted)
	}
	// A program that opens what it looks up is served by the prefetch of files, which looks them up too.
	if d.onlyStats() && d.attributes.misses >= enough {
		d.attributes.want()
	}
	all.markBusyLocked(d)
}

// next serves first the directory that a program came to last.
func (all *directories) next() (hint, supply) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for len(all.busy) > 0 {
		last := len(all.busy) - 1
		d := all.busy[last]
		if h, state := all.nextInLocked(d); state == ready {
			return h, ready
		}
		d.busy = false
		all.busy = slices.Delete(all.busy, last, last+1)
	}
	return hint{}, waiting
}

func (all *directories) nextInLocked(d *directory) (hint, supply) {
	switch {
	case d.files.phase == wanted:
		return all.listForLocked(d, &d.files, func(e inode.Entry) bool { return e.Kind == unix.S_IFREG }), ready
	case d.attributes.phase == wanted:
		return all.listForLocked(d, &d.attributes, func(inode.Entry) bool { return true }), ready
	case d.listing == wanted:
		d.listing = started
		return hint{action: list, path: d.path, caller: backgroundCaller(d.as)}, ready
	case d.parentListed:
		d.parentListed = false
		return hint{action: list, path: d.path, caller: backgroundCaller(d.as), onlyIfSmall: true}, ready
	case len(d.files.names) > 0 && all.credit.left > 0:
		return all.fillLocked(d, all.popLocked(&d.files)), ready
	case len(d.attributes.names) > 0 && d.statCredit > 0:
		d.statCredit--
		path := join(d.path, all.popLocked(&d.attributes))
		return hint{action: stat, path: path, caller: backgroundCaller(d.as)}, ready
	}
	return hint{}, waiting
}

// listForLocked returns the hint that lists a directory, and then fills a queue with the entries that match.
func (all *directories) listForLocked(d *directory, q *nameQueue, match func(inode.Entry) bool) hint {
	q.phase = started
	d.listing = started
	recent := q.recent
	return hint{action: list, path: d.path, caller: backgroundCaller(d.as), done: func(result outcome) {
		if result.err != nil {
			return
		}
		names, bytes := inReadingOrder(result.listing, recent, match)
		all.mu.Lock()
		defer all.mu.Unlock()
		if !d.dropped {
			all.makeRoomForNamesLocked(bytes)
			all.setNamesLocked(q, names, bytes)
			all.markBusyLocked(d)
		}
	}}
}

// makeRoomForNamesLocked empties queues, in no order, until that many bytes more fit or all are empty.
// A program that comes back to such a directory has it queued again.
func (all *directories) makeRoomForNamesLocked(bytes int) {
	for _, d := range all.byPath {
		if all.nameBytes+bytes <= maxQueuedNameBytes {
			return
		}
		for _, q := range []*nameQueue{&d.attributes, &d.files} {
			if len(q.names) > 0 {
				all.setNamesLocked(q, nil, 0)
				q.phase = unwanted
				q.misses = 0
			}
		}
	}
}

func (all *directories) setNamesLocked(q *nameQueue, names []string, bytes int) {
	if len(names) == 0 {
		names, bytes = nil, 0
	}
	all.nameBytes += bytes - q.bytes
	q.names = names
	q.bytes = bytes
}

func (all *directories) popLocked(q *nameQueue) string {
	name := q.names[0]
	all.setNamesLocked(q, q.names[1:], q.bytes)
	return name
}

// inReadingOrder lists the entries that match, starting after the latest name. Programs go through a
// directory either by name or as it is listed, and the recent names tell which. bytes is the memory
// that the names keep in use, which includes the listing's other names.
func inReadingOrder(listing *inode.Listing, recent [3]string, match func(inode.Entry) bool) (names []string, bytes int) {
	for entry := range listing.After(0) {
		bytes += len(entry.Name)
		if match(entry) {
			names = append(names, entry.Name)
		}
	}
	at := slices.Index(names, recent[2])
	if !goesAsListed(names, at, recent) {
		slices.Sort(names)
		at, _ = slices.BinarySearch(names, recent[2])
	}
	at = min(at+1, len(names))
	return slices.Concat(names[at:], names[:at]), bytes + len(names)*stringHeader
}

// goesAsListed reports whether the recent names are those that end at an index.
func goesAsListed(names []string, at int, recent [3]string) bool {
	if at < 0 {
		return false
	}
	if recent[1] == "" {
		return at == 0
	}
	before := func(steps int) string { return names[max(0, at-steps)] }
	return recent[1] == before(1) && (recent[0] == "" || recent[0] == before(2))
}
