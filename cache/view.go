package cache

import (
	"iter"
	"maps"
	"strings"
	"sync"
	"time"

	"stagefs/cache/internal/copyfile"
	"stagefs/cache/internal/link"
	"stagefs/cache/internal/store"
	"stagefs/cache/internal/wire"
	"stagefs/internal/sys/lean"
	"stagefs/internal/sys/pace"
)

// spareDirectories is how many directories a view may have before it forgets any.
const spareDirectories = 4096

// view is what one client knows of the cache: the copies in the directories that it has asked
// about, which the ledger keeps up to date, and what it has yet to tell the ledger. It may be
// behind. That costs a miss and never wrong bytes, since a file's id is never used again.
type view struct {
	link *link.Link
	disk *copyfile.Disk

	mu       sync.Mutex // also guards every entry, fetch and Reader of this client
	dirs     map[string]*directory
	keptDirs int // how many there were after forgetDirectoriesLocked
	open     map[*entry]struct{}
	session  uint8 // counts the connections, and wraps
	outbox   outbox
	toucher  toucher
	left     bool // the mount has ended
}

// directory holds the entries of one origin directory, so that its path is stored once.
type directory struct {
	path    string // ends in a slash
	entries lean.Table[string, entry, byName]
	packed  lean.Set[uint64, packed, byNameHash] // a name is in one of the two at most

	listed  bool  // the ledger has described all its copies
	session uint8 // in which it did
	listing *listing
}

type listing struct {
	done    chan struct{}
	waitEnd time.Time
}

type byName struct{}

func (byName) Key(e *entry) string { return e.name }

// entry is one version of one path. Its ID is 0 until the ledger has named a copy of it.
type entry struct {
	store.Copy
	dir     *directory
	name    string
	use     *use // nil while nothing has it open
	checks  *copyfile.Checks
	soundAt int64 // a ctime at which the present ledger knows all of its file to be good, or 0
	// fileHash is set once it has been packed. Its Version then has only the size and the ctime.
	fileHash fileHash

	used      bool // by the mount, and not only on a guess
	confirmed bool // the ledger has described it since its directory's last listing began

	dropped bool // its path no longer leads to it; readers may finish with it
	broken  bool // its file is gone or damaged; readers start another entry
	guessed bool // fetched ahead of any reader, and not yet opened
	queued  bool // it is in the outbox
	held    bool // the ledger has been told that it is open
}

// use is the state of an entry that is open.
type use struct {
	count    int // readers, and calls and fetches in progress
	fetches  map[int64]*fetch
	file     *copyfile.File // nil until it is needed
	checking bool           // all its chunks are being checked in the background
}

func (e *entry) chunk(number int64) copyfile.Chunk {
	return copyfile.Chunk{Number: number, Sum: e.Sum(number), Unsummed: e.Unsummed(), UnsummedCtime: e.UnsummedCtime}
}

func newView(disk *copyfile.Disk) *view {
	return &view{disk: disk, dirs: map[string]*directory{}, open: map[*entry]struct{}{}, outbox: newOutbox()}
}

// findLocked unpacks the entry if need be. The caller holds it, drops it, or packs it again.
func (v *view) findLocked(path string) *entry {
	dir, name := store.SplitPath(path)
	d := v.dirs[dir]
	if d == nil {
		return nil
	}
	if e := d.entries.Get(name); e != nil {
		return e
	}
	return v.unpackLocked(d, name)
}

// hasWhole reports whether a path has a whole copy of a version, or with nil of any.
func (v *view) hasWhole(path string, version *store.Version) bool {
	dir, name := store.SplitPath(path)
	v.mu.Lock()
	defer v.mu.Unlock()
	d := v.dirs[dir]
	if d == nil {
		return false
	}
	if e := d.entries.Get(name); e != nil {
		return e.Whole() && (version == nil || e.isOf(*version))
	}
	p := d.packed.Get(hashName(name))
	return p.id != 0 && (version == nil || p.isOf(*version))
}

func (v *view) directoryLocked(path string) *directory {
	d := v.dirs[path]
	if d == nil {
		v.forgetDirectoriesLocked()
		d = &directory{path: strings.Clone(path)}
		v.dirs[d.path] = d
	}
	return d
}

// forgetDirectoriesLocked keeps the view of a long-lived mount to the size of the cache. Each time
// that the directories have doubled, it drops those without copies, and those whose copies the
// present ledger would not report as evicted. They are listed again at their next use.
func (v *view) forgetDirectoriesLocked() {
	if len(v.dirs) < 2*v.keptDirs+spareDirectories {
		return
	}
	inUse := map[*directory]bool{}
	for e := range v.open {
		inUse[e.dir] = true
	}
	for path, d := range v.dirs {
		watched := d.listed && d.session == v.session
		hasCopies := d.entries.Len()+d.packed.Len() > 0
		if inUse[d] || d.listing != nil || watched && hasCopies {
			continue
		}
		delete(v.dirs, path)
		if watched {
			v.outbox.report.Unwatched = append(v.outbox.report.Unwatched, path)
		}
	}
	v.keptDirs = len(v.dirs)
	v.link.FlushSoon()
}

// addLocked makes a copy the one that a path leads to. The path must have none.
func (v *view) addLocked(path string, content store.Copy) *entry {
	dir, name := store.SplitPath(path)
	return v.directoryLocked(dir).add(name, content)
}

func (d *directory) add(name string, content store.Copy) *entry {
	e := &entry{Copy: content, dir: d, name: strings.Clone(name), confirmed: true}
	d.entries.Add(e)
	return e
}

func (v *view) dropLocked(e *entry) {
	if e != nil && !e.dropped {
		e.dropped = true
		e.dir.entries.Delete(e.name)
	}
}

// pacedLocked is [pace.Loop] for the view's lock.
func pacedLocked[T any](v *view, all iter.Seq[T]) iter.Seq[T] {
	return pace.Loop(all, v.mu.Unlock, v.mu.Lock)
}

// eachLocked visits every entry that a path leads to, in either form, at a pace. An entry that is
// packed or unpacked meanwhile may be missed or visited twice.
func (v *view) eachLocked(ordinary func(*entry), small func(packed)) {
	for d := range pacedLocked(v, maps.Values(v.dirs)) {
		for e := range pacedLocked(v, d.entries.All()) {
			ordinary(e)
		}
		for p := range pacedLocked(v, d.packed.All()) {
			small(p)
		}
	}
}

// holdLocked keeps an entry open until release.
func (v *view) holdLocked(e *entry) {
	if e.use == nil {
		e.use = &use{}
		v.open[e] = struct{}{}
		v.reportLocked(e)
	}
	e.use.count++
}

func (v *view) release(e *entry) {
	v.mu.Lock()
	u := e.use
	u.count--
	if u.count > 0 {
		v.mu.Unlock()
		return
	}
	e.use = nil
	delete(v.open, e)
	if u.file != nil {
		e.checks = u.file.Checks()
	}
	if e.ID == 0 {
		v.dropLocked(e)
	}
	if u.file != nil { // The file closes first, or the ledger would find it in use.
		v.mu.Unlock()
		u.file.Close()
		v.mu.Lock()
	}
	v.reportLocked(e)
	v.packLocked(e)
	// The room of a large copy may be waited for. Hurrying for small ones would cost a message for each
	// file, since every report finds some others open.
	awaited := e.held && e.Version.Chunks() > 1
	v.mu.Unlock()
	if awaited {
		v.link.Flush()
	}
}

// fileLocked returns the file of a held entry that has an ID.
func (v *view) fileLocked(e *entry) *copyfile.File {
	if e.use.file == nil {
		e.use.file = v.disk.File(e.ID, e.Version, e.checks)
		e.checks = nil
	}
	return e.use.file
}

// load waits until the ledger has described the directory of path, but not for long.
func (v *view) load(path string) {
	dir, _ := store.SplitPath(path)
	v.mu.Lock()
	awaited := v.listLocked(v.directoryLocked(dir))
	v.mu.Unlock()
	if awaited == nil {
		return
	}
	<-v.link.Ready()
	timer := time.NewTimer(time.Until(awaited.waitEnd))
	defer timer.Stop()
	select {
	case <-awaited.done:
	case <-timer.C:
	}
}

// listLocked has a directory listed unless it is up to date, and returns the listing if it is worth
// waiting for. What an earlier ledger said serves meanwhile, so that a handover pauses no reader.
func (v *view) listLocked(d *directory) *listing {
	upToDate := d.listed && d.session == v.session
	if !upToDate && d.listing == nil {
		d.listing = &listing{done: make(chan struct{}), waitEnd: time.Now().Add(loadLimit)}
		go v.list(d)
	}
	if d.listed {
		return nil
	}
	return d.listing
}

func (v *view) list(d *directory) {
	<-v.link.Ready()
	v.mu.Lock()
	session := v.session
	relisting := d.listed
	if relisting {
		v.doubtLocked(d)
	}
	v.mu.Unlock()
	_, err := v.link.Call(wire.Call{Op: wire.OpList, Path: d.path}, link.Limits{Answer: longCall.Answer})
	v.mu.Lock()
	defer v.mu.Unlock()
	if err == nil {
		if relisting {
			v.dropUnconfirmedLocked(d)
		}
		d.listed = true
		d.session = session
	}
	close(d.listing.done)
	d.listing = nil
}

// doubtLocked starts a listing by a new ledger, which may not know all that the last one did.
func (v *view) doubtLocked(d *directory) {
	for e := range pacedLocked(v, d.entries.All()) {
		e.confirmed = e.ID == 0
	}
	for p := range pacedLocked(v, d.packed.All()) {
		if now := d.packed.Get(p.nameHash()); now.id != 0 {
			now.bits &^= confirmedBit
			d.packed.Put(now)
		}
	}
}

func (v *view) dropUnconfirmedLocked(d *directory) {
	for e := range pacedLocked(v, d.entries.All()) {
		if !e.confirmed {
			v.dropLocked(e)
		}
	}
	for p := range pacedLocked(v, d.packed.All()) {
		if d.packed.Get(p.nameHash()).bits&confirmedBit == 0 {
			d.packed.Delete(p.nameHash())
		}
	}
}

// Apply takes in the ledger's changes.
func (v *view) Apply(changes []wire.Change) {
	for _, change := range changes {
		record, err := store.Decode(change.ID, change.Record)
		v.mu.Lock()
		if err == nil {
			e := v.learnLocked(record)
			if e.ID == change.ID && change.SoundAt != 0 {
				e.soundAt = change.SoundAt
			}
			v.packLocked(e)
		} else if e := v.findLocked(change.Path); e != nil {
			if e.ID == change.ID {
				v.dropLocked(e)
			}
			v.packLocked(e)
		}
		v.mu.Unlock()
	}
}

// learnLocked returns the entry that the record's path then leads to.
func (v *view) learnLocked(record store.Record) *entry {
	e := v.findLocked(record.Path)
	switch {
	case e != nil && e.ID == record.Copy.ID:
		e.Merge(record.Copy)
		e.confirmed = true
	case e != nil && e.ID == 0 && e.Version == record.Copy.Version:
		e.Copy = record.Copy
		v.reportLocked(e)
	case e != nil && e.ID == 0: // Its reader has another version, which will replace the ledger's.
	default:
		v.dropLocked(e)
		e = v.addLocked(record.Path, record.Copy)
	}
	return e
}
