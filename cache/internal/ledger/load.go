package ledger

import (
	"cmp"
	"errors"
	"maps"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache/internal/index"
	"stagefs/cache/internal/store"
	"stagefs/internal/cacheformat"
)

const (
	// loadMarker grows by a byte when reading the index starts, and goes when that ends. An index
	// so damaged that it kills the daemon outright is thus given up on.
	loadMarker = "index.loading"
	maxLoads   = 3
	// With this many entries, looking through the directory takes long enough to be noticed.
	manyEntries = 10_000
)

// loader builds a table from the index. Nobody else sees the table yet, so it needs no lock.
type loader struct {
	table       *table
	tidy        bool     // the index names every file and block
	written     int64    // when the index was last written
	lostRecords bool     // some were damaged, so their files have no entry
	partial     []uint64 // ids, like the next two
	pinned      []uint64
	unsummed    []uint64 // whole copies only
}

// attach claims the directory and reads what is in it.
func (j *janitor) attach() error {
	l := j.ledger
	if err := l.options.Claim(); err != nil {
		return err
	}
	var identity store.Identity
	err := l.dir.Open(l.options.Dir, func(st *unix.Stat_t) error {
		identity = store.IdentityOf(st)
		return nil
	})
	if err != nil {
		return err
	}
	l.lock()
	l.fault = cmp.Or(l.fault, errLoading)
	l.unlock()
	disk, err := l.look()
	if err != nil {
		j.detach()
		return err
	}
	_ = cacheformat.Raise(l.options.Dir)
	loaded, err := j.load(disk.block)
	if err != nil {
		j.detach()
		return err
	}
	loaded.inspectPartials(&l.dir)
	many := loaded.table.ids.Len() > manyEntries
	j.install(loaded, identity)
	l.lock()
	l.setLimitLocked(disk)
	l.unlock()
	j.startMigration(loaded)
	if !loaded.tidy || loaded.lostRecords {
		if many {
			j.ready() // What is cached can be read meanwhile. Nothing is added until the charges are right.
		}
		j.matchFiles()
	}
	if j.outgrown {
		return errOutgrown
	}
	l.setFault(nil)
	_, _ = l.look()
	return nil
}

// load reads the index, and marks it as untidy. It fails only if the disk does.
func (j *janitor) load(block int64) (*loader, error) {
	loaded := &loader{table: newTable()}
	loaded.table.budget.block = block
	err := j.ledger.dir.With(func(dir int) (err error) {
		if countLoad(dir) > maxLoads {
			_ = unix.Unlinkat(dir, index.FileName, 0)
		}
		defer func() { _ = unix.Unlinkat(dir, loadMarker, 0) }()
		j.index, err = index.Open(dir)
		if err != nil {
			return err
		}
		loaded.written = j.index.LastWritten()
		loaded.tidy, err = j.index.Read(loaded.restore)
		return err
	})
	if store.DiskFailed(err) || store.Transient(err) {
		return nil, err
	}
	if err == nil {
		err = j.index.Write(nil, false)
	}
	j.outgrown = errors.Is(err, unix.EFBIG)
	if err != nil && !j.outgrown {
		j.ledger.options.Log.Warn("the cache's index is unusable, and is made anew", "cause", err)
		j.dropIndex()
	}
	return loaded, nil
}

func countLoad(dir int) int64 {
	fd, err := unix.Openat(dir, loadMarker, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st)
	_ = unix.Ftruncate(fd, st.Size+1)
	return st.Size + 1
}

func (d *loader) restore(id uint64, value []byte) {
	t := d.table
	record, err := store.Decode(id, value)
	if err != nil || record.Copy.Bytes() == 0 {
		t.removed = append(t.removed, id)
		d.lostRecords = true
		return
	}
	if isDirectoryRecord(record.Path) {
		t.unlist(t.list(record.Path, record.Copy))
		return
	}
	if older := t.find(record.Path); older != nil {
		t.unlist(older)
	}
	e := t.list(record.Path, record.Copy)
	e.pinned = record.Pinned
	e.sourceRead = record.SourceRead
	t.rank(e)
	if record.Pinned {
		d.pinned = append(d.pinned, id)
	}
	if !record.Copy.Whole() {
		d.partial = append(d.partial, id)
	} else if record.Copy.Unsummed() {
		d.unsummed = append(d.unsummed, id)
	}
}

// isDirectoryRecord recognises the stored listing of a static directory, which a cache of format 2
// may hold and nothing reads. Its name has a NUL byte, as no file's can.
func isDirectoryRecord(path string) bool { return strings.ContainsRune(path, 0) }

// install puts a table in place of the last. Sessions refer to the old one's entries, so they end.
func (j *janitor) install(loaded *loader, identity store.Identity) {
	l := j.ledger
	live := mountsToAwait(&l.dir)
	l.evictor.turn.Lock()
	defer l.evictor.turn.Unlock()
	l.evictor.lingering = nil
	l.evictor.readTrees()
	l.lock()
	defer l.unlock()
	l.disconnectLocked()
	old := l.table
	l.table = loaded.table
	l.table.budget.limit = old.budget.limit
	l.table.budget.written = old.budget.written
	l.table.lastID = max(l.table.lastID, old.lastID)
	l.identity = identity
	for mount := range l.accounts.byID { // This ledger has their pins and promises already.
		delete(live, mount)
	}
	l.embargo.undeclared = live
	l.embargo.since = time.Now()
	l.embargo.inheritedPins = loaded.pinned
	for path := range paced(l, maps.Keys(l.accounts.pins)) {
		if e := l.table.find(path); e != nil {
			l.table.setPinned(e, true)
		}
	}
	l.endInheritedPinsLocked()
}

// detach lets go of the directory and forgets its entries. It leaves the files alone.
func (j *janitor) detach() {
	l := j.ledger
	j.dropIndex()
	l.dir.Close()
	l.lock()
	attached := l.identity != store.Identity{}
	l.unlock()
	if attached {
		j.install(&loader{table: newTable()}, store.Identity{})
	}
}
