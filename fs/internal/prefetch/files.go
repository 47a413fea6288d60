package prefetch

import "stagefs/cache"

const (
	// smallFile is the largest file that is fetched because its neighbours were.
	smallFile = cache.ChunkSize
	// cheapFile takes about as long to send as a round trip does.
	cheapFile = 64 << 10
)

// Fetching files ahead is paid for with credit, in bytes, which programs earn by reading. A file that
// is read gives its cost back. So what goes unread stays below one and a half times what is read.
const (
	startCredit = 256 << 10
	maxCredit   = 256 << 20
	// callCost is what the calls for one file count as, beside its bytes.
	callCost = 4 << 10
	// epochFactor is for a program that has listed its directories and now jumps between them, as a
	// data loader does. It will read everything, but few of its first reads can be hits.
	epochFactor = 16
)

// fileCredit is the account of a mount's small-file prefetch.
type fileCredit struct {
	left         int64
	unread       map[pathHash]int64 // what each file that was fetched ahead has cost
	issued, used int
	lastDir      *directory
}

func newFileCredit() fileCredit { return fileCredit{left: startCredit, unread: map[pathHash]int64{}} }

func (c *fileCredit) earn(bytes int64) { c.left = min(c.left+bytes, maxCredit) }

// hasProvedUseful reports whether a quarter of what was fetched ahead has been read. A file that
// is read spares its program several round trips, and no program waits for one that is not.
func (c *fileCredit) hasProvedUseful() bool { return c.used > 16 && 4*c.used > c.issued }

// opened notes a program's open of a small file of that size, and reports whether it may lead to hints.
func (all *directories) opened(use Use, size int64, afterWalk bool) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	credit, key := &all.credit, hashOf(use.Path)
	cost, fetchedAhead := credit.unread[key]
	if !fetchedAhead && !use.Missed {
		return false
	}
	dir, name := split(use.Path)
	d := all.getLocked(dir, use.As)
	earned := (size + callCost) * 3 / 2
	cameBack := d.opens > 1 && d != credit.lastDir
	if cameBack && d.listedByProgram && afterWalk {
		earned = (size + callCost) * epochFactor
	}
	credit.earn(earned + cost)
	credit.lastDir = d
	d.opens++
	if fetchedAhead {
		delete(credit.unread, key)
		credit.used++
	} else {
		d.files.miss(name)
	}
	if use.Missed { // That includes a file which was left out for its size.
		d.fileSize = size
	}
	if d.files.misses >= enoughMisses(use.DirSize, credit.hasProvedUseful() && !d.onlyStats()) {
		d.files.want()
	}
	all.markBusyLocked(d)
	return true
}

// fillLocked returns the hint that readies one file. Its likely cost is paid at once, so that the
// workers together cannot overdraw the credit.
func (all *directories) fillLocked(d *directory, name string) hint {
	credit, path := &all.credit, join(d.path, name)
	key, deposit := hashOf(path), d.fileSize+callCost
	largest := d.largestToFetch()
	credit.left -= deposit
	if len(credit.unread) == maxRemembered {
		clear(credit.unread)
	}
	_, twice := credit.unread[key]
	credit.unread[key] = 0
	return hint{
		action: fill, path: path, caller: backgroundCaller(d.as), copy: cache.Fill{Reason: cache.Speculative},
		// Files that a full cache would drop before they were read are only a load on the origin.
		freeRoom: smallFile + d.fileSize*int64(len(d.files.names)),
		accepts:  func(size int64) bool { return size <= largest && all.canAfford(size-deposit) },
		done: func(result outcome) {
			all.mu.Lock()
			defer all.mu.Unlock()
			if result.askedOrigin {
				credit.charge(key, result.size+callCost)
			} else if !twice {
				delete(credit.unread, key)
			}
			credit.earn(deposit)
			all.markBusyLocked(d)
		},
	}
}

// largestToFetch leaves out files that are much larger than the last miss, since a few of them cost
// as much as hundreds of small ones. A program that has listed the directory may well want them all.
func (d *directory) largestToFetch() int64 {
	if d.listedByProgram {
		return smallFile
	}
	return min(smallFile, max(cheapFile, 2*d.fileSize))
}

// charge books what fetching a file has cost, unless a program has opened it meanwhile.
func (c *fileCredit) charge(key pathHash, cost int64) {
	c.issued++
	if _, stillUnread := c.unread[key]; stillUnread {
		c.unread[key] = cost
		c.left -= cost
	}
}

func (all *directories) canAfford(extra int64) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return extra <= max(0, all.credit.left)
}
