package ledger

import (
	"iter"
	"strings"

	"stagefs/cache/internal/store"
	"stagefs/internal/sys/lean"
)

// entry is one copy. It is listed while its path leads to it. Once unlisted, it stays for those who
// hold it, and is charged until its file is gone.
//
// There is one for every cached file, so entries lie in one array and take 72 bytes each. A place
// there is used again, so whoever gives up the ledger's lock keeps an entry's id and not its address,
// unless it holds the entry or has marked it as leaving.
type entry struct {
	id    uint64
	small smallCopy
	dir   *directory
	users uint64 // a bit for each live mount that has used it

	slot       uint32 // its place in the array, which is never 0
	nameAt     uint32 // in dir.names, while it is listed
	holds      uint16 // sessions that have it open, and fills
	sourceRead store.Day

	pinned   bool
	unlisted bool
	broken   bool // its file must not be read or filled
	leaving  bool // the evictor is trying to remove its file, or has it in its queue
}

// smallCopy describes a whole copy of one chunk. For any other it is zero.
type smallCopy struct {
	inode        uint64
	mtime, ctime int64
	size, sum    uint32
}

// entryArray is the memory of all of a table's entries.
type entryArray struct {
	slots    lean.Array[entry]
	lastSlot uint32
	free     []uint32

	largeCopies   map[uint32]*store.Copy // by slot: all that are no smallCopy
	unlistedNames map[uint32]string      // by slot
	nowhere       directory              // of free slots, and of files that belong to no path
}

func newEntryArray() *entryArray {
	all := &entryArray{largeCopies: map[uint32]*store.Copy{}, unlistedNames: map[uint32]string{}}
	all.nowhere.array = all
	return all
}

// at returns the entry in a slot, or nil for slot 0.
func (all *entryArray) at(slot uint32) *entry {
	if slot == 0 {
		return nil
	}
	return all.slots.At(slot)
}

// add makes an entry that is in no directory.
func (all *entryArray) add(content store.Copy) *entry {
	if len(all.free) == 0 {
		all.lastSlot++
		all.free = append(all.free, all.lastSlot)
	}
	slot := all.free[len(all.free)-1]
	all.free = all.free[:len(all.free)-1]
	e := all.at(slot)
	*e = entry{id: content.ID, slot: slot, dir: &all.nowhere, unlisted: true}
	e.setContent(content)
	return e
}

// remove frees the slot of an unlisted entry.
func (all *entryArray) remove(e *entry) {
	delete(all.largeCopies, e.slot)
	delete(all.unlistedNames, e.slot)
	all.free = append(all.free, e.slot)
	*e = entry{dir: &all.nowhere, unlisted: true}
}

// content says what the copy holds. A change to the result counts only after setContent.
func (e *entry) content() store.Copy {
	s := &e.small
	if s.size == 0 {
		return *e.dir.array.largeCopies[e.slot]
	}
	return store.SmallCopy(e.id, store.Version{Inode: s.inode, Size: int64(s.size), Mtime: s.mtime, Ctime: s.ctime}, s.sum)
}

func (e *entry) setContent(content store.Copy) {
	large := e.dir.array.largeCopies
	if !content.IsSmall() {
		e.small = smallCopy{}
		large[e.slot] = new(content)
		return
	}
	v := content.Version
	e.small = smallCopy{v.Inode, v.Mtime, v.Ctime, uint32(v.Size), content.Sum(0)}
	delete(large, e.slot)
}

func (e *entry) name() string {
	if e.unlisted {
		return e.dir.array.unlistedNames[e.slot]
	}
	return nameIn(e.dir.names.String(), e.nameAt)
}

func (e *entry) path() string { return e.dir.path + e.name() }

func (e *entry) pathLength() int { return len(e.dir.path) + len(e.name()) }

func (e *entry) idle() bool { return e.holds == 0 && !e.pinned && !e.leaving }

func (e *entry) record() store.Record {
	return store.Record{Path: e.path(), Copy: e.content(), Pinned: e.pinned, SourceRead: e.sourceRead}
}

type (
	byName struct{ array *entryArray }
	byID   struct{ array *entryArray }
)

func (k byName) Key(slot uint32) string { return k.array.at(slot).name() }
func (k byID) Key(slot uint32) uint64   { return k.array.at(slot).id }

// directory has the listed entries of one origin directory, so that its path is stored once.
type directory struct {
	path     string // ends in a slash
	array    *entryArray
	parent   *directory
	children map[*directory]struct{}

	slots     lean.Set[string, uint32, byName]
	names     strings.Builder // each ends in a slash
	deadNames int             // the bytes of names whose entries have been unlisted
}

func newDirectory(path string, array *entryArray) *directory {
	d := &directory{path: strings.Clone(path), array: array}
	d.slots.Keyer.array = array
	return d
}

func nameIn(names string, at uint32) string {
	name, _, _ := strings.Cut(names[at:], "/")
	return name
}

func (d *directory) find(name string) *entry { return d.array.at(d.slots.Get(name)) }

// list gives a new entry a name that is free.
func (d *directory) list(e *entry, name string) {
	e.dir = d
	e.unlisted = false
	d.storeName(e, name)
	d.slots.Add(e.slot)
}

func (d *directory) storeName(e *entry, name string) {
	e.nameAt = uint32(d.names.Len())
	d.names.WriteString(name)
	d.names.WriteByte('/')
}

func (d *directory) unlist(e *entry) {
	name := e.name()
	d.slots.Delete(name)
	d.array.unlistedNames[e.slot] = strings.Clone(name)
	e.unlisted = true
	d.deadNames += len(name) + 1
	if d.deadNames > d.names.Len()/2 {
		d.dropDeadNames()
	}
}

func (d *directory) dropDeadNames() {
	old := d.names.String()
	d.names.Reset()
	d.deadNames = 0
	for e := range d.entries() {
		d.storeName(e, nameIn(old, e.nameAt))
	}
}

// entries yields the listed entries. The directory may change between two steps: an entry that is
// listed throughout is yielded once.
func (d *directory) entries() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for slot := range d.slots.All() {
			e := d.array.at(slot)
			if e.dir == d && !e.unlisted && !yield(e) {
				return
			}
		}
	}
}

// walk is entries for the directories below too.
func (d *directory) walk(yield func(*entry) bool) (more bool) {
	for e := range d.entries() {
		if !yield(e) {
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
