package ledger

import (
	"iter"
	"strings"
	"time"

	"stagefs/cache/internal/store"
	"stagefs/evict"
	"stagefs/internal/base/lean"
)

type item = evict.Item[entry]

// entry is one copy. It is listed while its path leads to it. Once unlisted, it stays for those who
// hold it, and is charged until its file is gone.
type entry struct {
	store.Copy
	dir        *directory
	name       string
	users      uint64 // a bit for each live mount that has used it
	holds      uint16 // sessions that have it open, and fills
	sourceRead store.Day

	pinned   bool
	unlisted bool
	broken   bool // its file must not be read or filled
	leaving  bool // the evictor is trying to remove its file, or has it in its queue
}

func (e *entry) path() string { return e.dir.path + e.name }

func (e *entry) pathLength() int { return len(e.dir.path) + len(e.name) }

func (e *entry) idle() bool { return e.holds == 0 && !e.pinned && !e.leaving }

func (e *entry) record() store.Record {
	return store.Record{Path: e.path(), Copy: e.Copy, Pinned: e.pinned, SourceRead: e.sourceRead}
}

// directory holds the entries of one origin directory, so that its path is stored once.
type directory struct {
	path     string // ends in a slash
	parent   *directory
	children map[*directory]struct{}
	entries  lean.Table[string, evict.Item[entry], byName]
}

type (
	byName struct{}
	byID   struct{}
)

func (byName) Key(it *evict.Item[entry]) string { return it.Value.name }
func (byID) Key(it *item) uint64                { return it.Value.ID }

// table is the entries of one cache directory. It does no I/O and no locking.
type table struct {
	budget budget
	policy *evict.Policy[entry]
	issuer int64 // tells this policy's claims from those of another
	dirs   map[string]*directory
	ids    lean.Table[uint64, item, byID]
	lastID uint64

	// soundAt has the ctimes of [wire.Sound]. The index has none: a disk may lose bits while it rests.
	soundAt map[*item]int64
	// waste is for blocks that a file may have outside its chunks, after a fill that did not end well.
	waste   map[*item]int64
	unsaved map[*item]struct{} // entries that are ahead of the index
	removed []uint64           // ids to take out of the index
	doomed  []*item            // unlisted and not held: their files are to be removed
}

func newTable() *table {
	return &table{
		policy: evict.New[entry](), issuer: time.Now().UnixNano(), dirs: map[string]*directory{},
		soundAt: map[*item]int64{}, waste: map[*item]int64{}, unsaved: map[*item]struct{}{},
	}
}

func (t *table) find(path string) *item {
	dir, name := store.SplitPath(path)
	if d := t.dirs[dir]; d != nil {
		return d.entries.Get(name)
	}
	return nil
}

// contains reports whether an entry is still charged here.
func (t *table) contains(it *item) bool { return t.ids.Get(it.Value.ID) == it }

// newID never repeats an id, even after the index is lost.
func (t *table) newID() uint64 { return max(t.lastID+1, uint64(time.Now().UnixMicro())) }

// list adds a copy under a path that has none. The caller gives it its rank.
func (t *table) list(path string, content store.Copy) *item {
	dir, name := store.SplitPath(path)
	it := &item{Value: entry{Copy: content, dir: t.makeDirectory(dir), name: strings.Clone(name)}}
	it.Value.dir.entries.Add(it)
	t.book(it)
	return it
}

// addStray charges for a file that belongs to no entry, until it can be removed.
func (t *table) addStray(id uint64, bytes int64) {
	it := &item{Value: entry{Copy: store.Copy{ID: id}, dir: &directory{}, unlisted: true, broken: true}}
	t.book(it)
	t.addWaste(it, bytes)
	t.rank(it)
}

func (t *table) book(it *item) {
	t.ids.Add(it)
	t.lastID = max(t.lastID, it.Value.ID)
	t.budget.files++
	t.budget.prepaid += upkeepCost(it.Value.pathLength())
	t.adjust(it, t.charge(it))
}

// unbook ends the charge of an unlisted entry whose file is gone.
func (t *table) unbook(it *item) {
	t.adjust(it, -t.charge(it))
	t.budget.prepaid -= upkeepCost(it.Value.pathLength())
	t.budget.files--
	t.ids.Delete(it.Value.ID)
	delete(t.waste, it)
	delete(t.soundAt, it)
}

func (t *table) makeDirectory(path string) *directory {
	if d := t.dirs[path]; d != nil {
		return d
	}
	d := &directory{path: strings.Clone(path)}
	t.dirs[d.path] = d
	if len(path) > 1 {
		above, _ := store.SplitPath(path[:len(path)-1])
		d.parent = t.makeDirectory(above)
		if d.parent.children == nil {
			d.parent.children = map[*directory]struct{}{}
		}
		d.parent.children[d] = struct{}{}
	}
	return d
}

func (t *table) pruneDirectory(d *directory) {
	for ; d != nil && d.entries.Len() == 0 && len(d.children) == 0; d = d.parent {
		delete(t.dirs, d.path)
		if d.parent != nil {
			delete(d.parent.children, d)
		}
	}
}

// unlist takes an entry off its path.
func (t *table) unlist(it *item) {
	e := &it.Value
	if e.unlisted {
		return
	}
	e.unlisted = true
	e.dir.entries.Delete(e.name)
	t.pruneDirectory(e.dir)
	t.budget.unlisted += t.charge(it)
	delete(t.unsaved, it)
	t.removed = append(t.removed, e.ID)
	t.rank(it)
}

// rank puts an entry where its state says: in the order of eviction, among the doomed, or in neither.
func (t *table) rank(it *item) {
	e := &it.Value
	switch {
	case e.unlisted || !e.idle():
		t.policy.Remove(it)
	case e.users == 0:
		t.policy.Abandon(it)
	default:
		t.policy.Use(it)
	}
	if e.unlisted && e.holds == 0 && !e.leaving {
		e.leaving = true
		t.doomed = append(t.doomed, it)
	}
}

func (t *table) setPinned(it *item, pinned bool) {
	if it.Value.pinned != pinned {
		it.Value.pinned = pinned
		t.markUnsaved(it)
		t.rank(it)
	}
}

func (t *table) markUnsaved(it *item) {
	if !it.Value.unlisted && it.Value.Bytes() > 0 {
		t.unsaved[it] = struct{}{}
	}
}

func (t *table) charge(it *item) int64 {
	e := &it.Value
	return t.budget.fileCost(e.pathLength(), e.Version) + t.budget.dataCost(e.Bytes()) + t.waste[it]
}

// yield is the room that evicting an entry frees. The index does not shrink.
func (t *table) yield(it *item) room {
	return room{t.charge(it) - upkeepCost(it.Value.pathLength()), 1}
}

func (t *table) adjust(it *item, bytes int64) {
	t.budget.used += bytes
	if it.Value.unlisted {
		t.budget.unlisted += bytes
	}
}

// addChunk books a chunk that has been written.
func (t *table) addChunk(it *item, chunk int64, sum uint32) {
	before := t.charge(it)
	it.Value.Add(chunk, sum)
	it.Value.sourceRead = store.DayOf(time.Now())
	if it.Value.Whole() {
		delete(t.waste, it) // No block lies outside its chunks.
	}
	t.adjust(it, t.charge(it)-before)
	t.markUnsaved(it)
}

func (t *table) addWaste(it *item, bytes int64) {
	if bytes > 0 && !it.Value.Whole() {
		t.waste[it] += bytes
		t.adjust(it, bytes)
	}
}

// under yields the listed entries at and below path. The table may change between two steps:
// an entry that is listed throughout is yielded once.
func (t *table) under(path string) iter.Seq[*item] {
	return func(yield func(*item) bool) {
		if it := t.find(path); it != nil && !yield(it) {
			return
		}
		if d := t.dirs[strings.TrimSuffix(path, "/")+"/"]; d != nil {
			d.walk(yield)
		}
	}
}

func (d *directory) walk(yield func(*item) bool) (more bool) {
	for it := range d.entries.All() {
		if !it.Value.unlisted && !yield(it) {
			return false
		}
	}
	for child := range d.children {
		if !child.walk(yield) {
			return false
		}
	}
	return true
}
