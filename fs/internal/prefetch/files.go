package prefetch

import (
	"stagefs/cache"
	"stagefs/internal/origin"
)

// SmallFile is the largest file that is fetched because its neighbours were.
const SmallFile = cache.ChunkSize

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
	// maxUnread bounds the memory of the files that were fetched ahead and not read.
	maxUnread = 200_000
)

// fileCredit is the account of a mount's small-file prefetch.
type fileCredit struct {
	left         int64
	unread       map[string]int64 // what each file that was fetched ahead has cost
	issued, used int
	lastDir      *directory
}

func newFileCredit() fileCredit { return fileCredit{left: startCredit, unread: map[string]int64{}} }

func (c *fileCredit) earn(bytes int64) { c.left = min(c.left+bytes, maxCredit) }

// hasProvedUseful reports whether most of what was fetched ahead has been read.
func (c *fileCredit) hasProvedUseful() bool { return c.used > 16 && 2*c.used > c.issued }

// Opened notes a program's open of a small file of that size.
func (a *Ahead) Opened(use Use, size int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	cost, fetchedAhead := a.files.unread[use.Path]
	if !fetchedAhead && !use.Missed {
		return
	}
	dir, name := split(use.Path)
	d := a.directoryLocked(dir, use.As)
	earned := (size + callCost) * 3 / 2
	if cameBack := d.opens > 1 && d != a.files.lastDir; cameBack && d.listedByProgram && a.walk.everNoticed {
		earned = (size + callCost) * epochFactor
	}
	a.files.earn(earned + cost)
	a.files.lastDir = d
	d.opens++
	if fetchedAhead {
		delete(a.files.unread, use.Path)
		a.files.used++
	} else {
		d.files.miss(name)
		d.fileSize = size
	}
	enough := missesToList(use.DirSize)
	if a.files.hasProvedUseful() {
		enough -= missesBeforeListing - 1
	}
	if d.files.misses >= enough {
		d.files.want()
	}
	a.markBusyLocked(d)
	a.startLocked()
}

// warmLocked returns the task that readies one file. Its likely cost is paid at once, so that the
// workers together cannot overdraw the credit.
func (a *Ahead) warmLocked(d *directory, name string) task {
	c, path := backgroundCaller(d.as), join(d.path, name)
	paid, room := d.fileSize+callCost, d.fileSize*int64(len(d.files.names))
	a.files.left -= paid
	if len(a.files.unread) == maxUnread {
		clear(a.files.unread)
	}
	_, twice := a.files.unread[path]
	a.files.unread[path] = 0
	return func() {
		cost := a.warm(c, path, paid, room)
		a.mu.Lock()
		defer a.mu.Unlock()
		_, stillUnread := a.files.unread[path]
		switch {
		case cost == 0 && !twice:
			delete(a.files.unread, path)
		case stillUnread:
			a.files.unread[path] = cost
			a.files.left -= cost
		}
		if cost > 0 {
			a.files.issued++
		}
		a.files.earn(paid)
		a.markBusyLocked(d)
	}
}

// warm returns what it has cost. room is what the rest of the directory is likely to need.
func (a *Ahead) warm(c origin.Caller, path string, paid, room int64) (cost int64) {
	need := a.tree.Check(c, path)
	if need == Revalidation && a.tree.Revalidate(c, path) {
		return callCost
	}
	// Files that a full cache would drop before they were read are only a load on the origin.
	if need == Nothing || need == Taken || need == Data && !a.cache.HasRoom(SmallFile+room) {
		return 0
	}
	file, err := a.tree.Open(c, path)
	if err != nil {
		return callCost
	}
	defer file.Close()
	size := file.Version.Size
	unsuitable := file.Source == nil || file.MayBeOnTape || size == 0 || size > SmallFile
	if unsuitable || a.cache.Has(file.Path, file.Version) || !a.canAfford(size-paid) {
		return callCost
	}
	_, _ = a.cache.Guess(file.Path, file.Version, file.Source)
	return size + callCost
}

func (a *Ahead) canAfford(extra int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return extra <= max(0, a.files.left)
}
