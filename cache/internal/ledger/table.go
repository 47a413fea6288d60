package ledger

import (
	"iter"
	"strings"
	"time"

	"stagefs/cache/internal/store"
	"stagefs/evict"
	"stagefs/internal/sys/lean"
)

// table is the entries of one cache directory. It does no I/O and no locking.
type table struct {
	budget budget
	policy *evict.Policy
	issuer int64 // tells this policy's claims from those of another
	dirs   map[string]*directory
	array  *entryArray
	ids    lean.Set[uint64, uint32, byID]
	lastID uint64

	// soundAt has the ctimes of [wire.Sound]. The index has none: a disk may lose bits while it rests.
	soundAt map[*entry]int64
	// waste is for blocks that a file may have outside its chunks, after a fill that did not end well.
	waste   map[*entry]int64
	unsaved map[uint64]struct{} // ids of the entries that are ahead of the index
	removed []uint64            // ids to take out of the index
	doomed  []*entry            // unlisted and not held: their files are to be removed
}

func newTable() *table {
	t := &table{
		policy: evict.New(), array: newEntryArray(), issuer: time.Now().UnixNano(), dirs: map[string]*directory{},
		soundAt: map[*entry]int64{}, waste: map[*entry]int64{}, unsaved: map[uint64]struct{}{},
	}
	t.ids.Keyer.array = t.array
	return t
}

func (t *table) find(path string) *entry {
	dir, name := store.SplitPath(path)
	if d := t.dirs[dir]; d != nil {
		return d.find(name)
	}
	return nil
}

// byID returns the entry that is charged under an id, or nil.
func (t *table) byID(id uint64) *entry { return t.array.at(t.ids.Get(id)) }

// listedByID is byID for an entry that its path must still lead to.
func (t *table) listedByID(id uint64) *entry {
	if e := t.byID(id); e != nil && !e.unlisted {
		return e
	}
	return nil
}

// newID never repeats an id, even after the index is lost.
func (t *table) newID() uint64 { return max(t.lastID+1, uint64(time.Now().UnixMicro())) }

// list adds a copy under a path that has none. The caller gives it its rank.
func (t *table) list(path string, content store.Copy) *entry {
	dir, name := store.SplitPath(path)
	e := t.array.add(content)
	t.makeDirectory(dir).list(e, name)
	t.book(e)
	return e
}

// addStray charges for a file that belongs to no entry, until it can be removed.
func (t *table) addStray(id uint64, bytes int64) {
	e := t.array.add(store.Copy{ID: id})
	e.broken = true
	t.book(e)
	t.addWaste(e, bytes)
	t.rank(e)
}

func (t *table) book(e *entry) {
	t.ids.Add(e.slot)
	t.lastID = max(t.lastID, e.id)
	t.budget.files++
	t.budget.prepaid += upkeepCost(e.pathLength())
	t.adjust(e, t.charge(e))
}

// unbook ends the charge of an unlisted entry whose file is gone.
func (t *table) unbook(e *entry) {
	t.adjust(e, -t.charge(e))
	t.budget.prepaid -= upkeepCost(e.pathLength())
	t.budget.files--
	t.ids.Delete(e.id)
	delete(t.waste, e)
	delete(t.soundAt, e)
	t.array.remove(e)
}

func (t *table) makeDirectory(path string) *directory {
	if d := t.dirs[path]; d != nil {
		return d
	}
	d := newDirectory(path, t.array)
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
	for ; d != nil && d.slots.Len() == 0 && len(d.children) == 0; d = d.parent {
		delete(t.dirs, d.path)
		if d.parent != nil {
			delete(d.parent.children, d)
		}
	}
}

// unlist takes an entry off its path.
func (t *table) unlist(e *entry) {
	if e.unlisted {
		return
	}
	e.dir.unlist(e)
	t.pruneDirectory(e.dir)
	t.budget.unlisted += t.charge(e)
	delete(t.unsaved, e.id)
	t.removed = append(t.removed, e.id)
	t.rank(e)
}

// rank puts an entry where its state says: in the order of eviction, among the doomed, or in neither.
func (t *table) rank(e *entry) {
	switch {
	case e.unlisted || !e.idle():
		t.policy.Remove(e.slot)
	case e.users == 0:
		t.policy.Abandon(e.slot)
	default:
		t.policy.Use(e.slot)
	}
	if e.unlisted && e.holds == 0 && !e.leaving {
		e.leaving = true
		t.doomed = append(t.doomed, e)
	}
}

func (t *table) setPinned(e *entry, pinned bool) {
	if e.pinned != pinned {
		e.pinned = pinned
		t.markUnsaved(e)
		t.rank(e)
	}
}

func (t *table) markUnsaved(e *entry) {
	if !e.unlisted && e.content().Bytes() > 0 {
		t.unsaved[e.id] = struct{}{}
	}
}

func (t *table) charge(e *entry) int64 {
	content := e.content()
	return t.budget.fileCost(e.pathLength(), content.Version) + t.budget.dataCost(content.Bytes()) + t.waste[e]
}

// yield is the room that evicting an entry frees. The index does not shrink.
func (t *table) yield(e *entry) room {
	return room{Bytes: t.charge(e) - upkeepCost(e.pathLength()), Files: 1}
}

func (t *table) adjust(e *entry, bytes int64) {
	t.budget.used += bytes
	if e.unlisted {
		t.budget.unlisted += bytes
	}
}

// addChunk books a chunk that has been written.
func (t *table) addChunk(e *entry, chunk int64, sum uint32) {
	before := t.charge(e)
	content := e.content()
	content.Add(chunk, sum)
	e.setContent(content)
	e.sourceRead = store.DayOf(time.Now())
	if content.Whole() {
		delete(t.waste, e) // No block lies outside its chunks.
	}
	t.adjust(e, t.charge(e)-before)
	t.markUnsaved(e)
}

func (t *table) addWaste(e *entry, bytes int64) {
	if bytes > 0 && !e.content().Whole() {
		t.waste[e] += bytes
		t.adjust(e, bytes)
	}
}

// under yields the listed entries at and below path. The table may change between two steps:
// an entry that is listed throughout is yielded once.
func (t *table) under(path string) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		if e := t.find(path); e != nil && !yield(e) {
			return
		}
		if d := t.dirs[strings.TrimSuffix(path, "/")+"/"]; d != nil {
			d.walk(yield)
		}
	}
}
