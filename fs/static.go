package fs

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"stagefs/fs/internal/atomicsave"
	"stagefs/fs/internal/dirrecord"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/settle"
	"stagefs/internal/origin"
)

// saveStaticAfter is how long a directory must have been quiet before its record is written.
const saveStaticAfter = 2 * time.Second

// staticDirs makes the metadata of a static origin outlive the job; see package dirrecord. A job checks
// each directory that it enters once, by looking it up, and takes the rest from the record. On any
// other mount it is nil, and its methods do nothing.
type staticDirs struct {
	*core
	versions *versions
	clock    *settle.Checker
	store    *dirrecord.Store
	saving   sync.Mutex // so that the end of the mount waits for records that are being written

	entered map[*node]*enteredDir
	unsaved map[*node]inode.Instant // when something was last learnt there
}

// enteredDir is a directory that this job has checked.
type enteredDir struct {
	attr    origin.Attr
	checked time.Time
	loading bool
}

func newStaticDirs(co *core, versions *versions, clock *settle.Checker) *staticDirs {
	// A mount for all users has no one identity whose knowledge it could keep.
	if !co.config.Static || co.actsAsEachCaller() {
		return nil
	}
	return &staticDirs{
		core: co, versions: versions, clock: clock, store: dirrecord.NewStore(co.config.Cache, *cmp.Or(co.config.User, origin.Self())),
		entered: map[*node]*enteredDir{}, unsaved: map[*node]inode.Instant{},
	}
}

// enter comes before a lookup or a listing in a directory.
func (s *staticDirs) enter(c caller, dir *node) {
	if s == nil {
		return
	}
	var state *enteredDir
	_ = s.await(c, func() bool {
		if known := s.entered[dir]; known != nil {
			return !known.loading
		}
		state = &enteredDir{loading: true}
		s.entered[dir] = state
		return true
	})
	if state == nil {
		return
	}
	defer s.lock.Do(func() {
		state.loading = false
		s.lock.Wake()
	})
	_ = s.versions.refresh(c, dir)
	var path string
	var checked bool
	s.lock.Do(func() {
		path, checked = s.paths.ofLocked(dir)
		checked = checked && s.nodes.Fresh(dir)
		if checked {
			state.attr = dir.Attr()
			state.checked = time.Now().Add(dir.AsOf() - s.nodes.Now())
		}
	})
	if !checked {
		return
	}
	if record, found := s.store.Load(s.paths.absolute(path), state.attr); found {
		s.apply(dir, record)
	}
}

// hasEnteredLocked reports whether enter would have nothing to do.
func (s *staticDirs) hasEnteredLocked(dir *node) bool {
	return s == nil || s.entered[dir] != nil && !s.entered[dir].loading
}

func (s *staticDirs) apply(dir *node, record dirrecord.Record) {
	uid, now := s.self().uid, s.nodes.Now()
	var listing *inode.Listing
	if record.Listed {
		entries := make([]origin.DirEntry, len(record.Entries))
		for i, e := range record.Entries {
			entries[i] = e.DirEntry
		}
		listing = inode.NewListing(entries, nil)
	}
	s.lock.Do(func() {
		if listing != nil {
			s.nodes.SetListing(dir, listing, uid, now)
		}
		for _, name := range record.Missing {
			s.nodes.NoteMissing(dentry{Parent: dir, Name: name}, now)
		}
		for _, e := range record.Entries {
			s.applyEntryLocked(dentry{Parent: dir, Name: e.Name}, e, now)
			s.lock.Pace()
		}
	})
}

func (s *staticDirs) applyEntryLocked(at dentry, e dirrecord.Entry, now inode.Instant) {
	known := at.Child()
	if e.Attr.Mode == 0 || known != nil && !known.Attr().SameVersion(e.Attr) || s.nodes.Get(at.Parent.ID()) == nil {
		return
	}
	// Another name of the file may have been seen since, as another version.
	if linked := s.nodes.ByFileID(inode.FileID{Dev: e.Attr.Dev, Ino: e.Attr.Ino}); linked != nil && !linked.Attr().SameVersion(e.Attr) {
		return
	}
	n := s.nodes.Place(at, e.Attr, now)
	if e.Readable {
		s.nodes.Permit(n, s.self().uid)
	}
	if e.Target != "" {
		n.SetTarget([]byte(e.Target))
	}
}

// learntLocked notes that the origin has told us something about a directory's names or files.
func (s *staticDirs) learntLocked(dir *node) {
	if s != nil && s.entered[dir] != nil {
		s.unsaved[dir] = s.nodes.Now()
	}
}

// forgetLocked makes the mount check a directory again, and not write what it has learnt of it.
func (s *staticDirs) forgetLocked(dir *node) {
	if s != nil {
		delete(s.entered, dir)
		delete(s.unsaved, dir)
	}
}

// save writes the records of the directories that have been quiet for that long.
func (s *staticDirs) save(quiet time.Duration) {
	if s == nil {
		return
	}
	s.saving.Lock()
	defer s.saving.Unlock()
	var due []*node
	s.lock.Do(func() {
		for dir, learnt := range s.unsaved {
			if s.nodes.Now()-learnt >= quiet {
				delete(s.unsaved, dir)
				due = append(due, dir)
			}
			s.lock.Pace()
		}
	})
	var savers errgroup.Group
	savers.SetLimit(16)
	for _, dir := range due {
		savers.Go(func() error {
			s.survive(func() { s.saveDirectory(dir) })
			return nil
		})
	}
	_ = savers.Wait()
}

func (s *staticDirs) saveDirectory(dir *node) {
	var state enteredDir
	var record dirrecord.Record
	var path string
	var unchanged bool
	s.lock.Do(func() {
		if s.entered[dir] == nil {
			return
		}
		state = *s.entered[dir]
		record = s.recordLocked(dir)
		path, unchanged = s.paths.ofLocked(dir)
		unchanged = unchanged && s.entered[dir] != nil && s.nodes.Fresh(dir) && dir.Attr().SameVersion(state.attr)
	})
	if unchanged && (s.clock.SettledAt(state.attr.Ctime, state.checked) || s.confirm(dir, state.attr, record)) {
		s.store.Save(s.paths.absolute(path), state.attr, record)
	}
}

func (s *staticDirs) recordLocked(dir *node) dirrecord.Record {
	uid := s.self().uid
	listing, listed := s.nodes.Listing(dir, uid)
	listed = listed && !listing.Partial
	record := dirrecord.Record{Listed: listed, Missing: s.nodes.MissingNames(dir)}
	add := func(entry origin.DirEntry) {
		e := dirrecord.Entry{DirEntry: entry}
		n := dentry{Parent: dir, Name: entry.Name}.Child()
		if n != nil && !n.IsDir() && s.nodes.Fresh(n) && s.nodes.Settled(n) && n.Attr().Dev == dir.Attr().Dev {
			e.Attr, e.Readable, e.Target = n.Attr(), n.ReadableBy(uid), string(n.Target())
		}
		record.Entries = append(record.Entries, e)
		s.lock.Pace()
	}
	if listed {
		for entry := range listing.After(0) {
			add(entry.DirEntry)
		}
		return record
	}
	for at := range dir.Children() {
		if n := at.Child(); n != nil {
			add(origin.DirEntry{Name: at.Name, Ino: n.Attr().Ino, Kind: n.Attr().Kind()})
		}
	}
	return record
}

// confirm is for a directory that could have changed again without getting another version; see
// package settle. Once that is no longer possible, it looks at the names again.
func (s *staticDirs) confirm(dir *node, attr origin.Attr, record dirrecord.Record) bool {
	time.Sleep(s.clock.SettlesIn(attr.Ctime))
	c := s.self().allowStale(true)
	entries, err := s.paths.readDir(c, dir)
	if errors.Is(err, syscall.EACCES) { // It can be searched, but not listed.
		entries, err = s.statEach(c, dir, record)
	}
	inodes := map[string]uint64{}
	for _, e := range entries {
		if !atomicsave.IsTemp(e.Name) {
			inodes[e.Name] = e.Ino
		}
	}
	differs := func(e dirrecord.Entry) bool { return inodes[e.Name] != e.Ino }
	appeared := func(name string) bool { return inodes[name] != 0 }
	complete := !record.Listed || len(inodes) == len(record.Entries)
	return err == nil && complete && !slices.ContainsFunc(record.Entries, differs) && !slices.ContainsFunc(record.Missing, appeared)
}

func (s *staticDirs) statEach(c caller, dir *node, record dirrecord.Record) (found []origin.DirEntry, err error) {
	names := slices.Clone(record.Missing)
	for _, e := range record.Entries {
		names = append(names, e.Name)
	}
	for _, name := range names {
		attr, err := s.paths.stat(c, dentry{Parent: dir, Name: name})
		if err == nil {
			found = append(found, origin.DirEntry{Name: name, Ino: attr.Ino})
		} else if !origin.Missing(err) {
			return nil, err
		}
	}
	return found, nil
}

// evict drops the record that has a path's attributes. Those below the path go with its copies.
func (s *staticDirs) evict(evicted string) {
	if s == nil || evicted == "." {
		return
	}
	s.store.Forget(s.paths.absolute(path.Dir(evicted)))
}

// flush writes what is left to write, at the end of the mount.
func (s *staticDirs) flush() {
	if s != nil {
		s.waitAtMost(endPatience, func() { s.save(0) })
	}
}

func (s *staticDirs) close() {
	if s != nil {
		s.store.Close()
	}
}
