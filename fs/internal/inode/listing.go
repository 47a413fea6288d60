package inode

import (
	"cmp"
	"hash/fnv"
	"iter"
	"slices"
	"sort"
	"strings"
	"unsafe"

	"stagefs/internal/origin"
)

// FirstCookie follows the offsets of "." and "..".
const FirstCookie = 3

// Listing is a directory's names at one moment, packed, in the order of their cookies.
// The names never change, so reading them needs no lock.
type Listing struct {
	// Shown says that the kernel's own copy of the directory was made from this listing.
	Shown bool
	// Partial says that the directory may have names which it does not list, as an automounter's has.
	Partial bool

	entries   []listed
	names     string
	mixedCase []uint32 // the sorted hashes, in lower case, of the names that are not in lower case
	dev       uint32
	asOf      Instant
	reader    permit
	expired   bool
}

type listed struct {
	cookie uint64
	ino    uint64
	start  uint32
	length uint16
	kind   uint8
}

// Entry is one name in a listing.
type Entry struct {
	origin.DirEntry
	Dev    uint32
	Cookie uint64
}

// cookie is the offset that follows a name in a directory stream. It depends on the name alone,
// so a stream can go on in any later listing, and in any later server.
func cookie(name string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name))
	return hash.Sum64()>>2 + FirstCookie
}

// NewListing packs entries, and needs no lock. If an earlier listing has the same ones, the two
// share their memory: every rank of a job may have the dataset's directory open at once.
func NewListing(entries []origin.DirEntry, earlier *Listing) *Listing {
	l := &Listing{entries: make([]listed, len(entries))}
	var names strings.Builder
	for i, e := range entries {
		l.entries[i] = listed{cookie(e.Name), e.Ino, uint32(names.Len()), uint16(len(e.Name)), uint8(e.Kind >> 12)}
		names.WriteString(e.Name)
		if lower := strings.ToLower(e.Name); lower != e.Name {
			l.mixedCase = append(l.mixedCase, foldedHash(lower))
		}
	}
	slices.Sort(l.mixedCase)
	slices.SortFunc(l.entries, func(a, b listed) int { return cmp.Compare(a.cookie, b.cookie) })
	if earlier != nil && earlier.names == names.String() && slices.Equal(earlier.entries, l.entries) {
		return &Listing{entries: earlier.entries, names: earlier.names, mixedCase: earlier.mixedCase}
	}
	l.names = strings.Clone(names.String())
	return l
}

// After yields the entries that follow an offset.
func (l *Listing) After(offset uint64) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		first := sort.Search(len(l.entries), func(i int) bool { return l.entries[i].cookie > offset })
		for _, e := range l.entries[first:] {
			entry := origin.DirEntry{Name: l.names[e.start:][:e.length], Ino: e.ino, Kind: uint32(e.kind) << 12}
			if !yield(Entry{entry, l.dev, e.cookie}) {
				return
			}
		}
	}
}

// Find returns the entry with that name.
func (l *Listing) Find(name string) (Entry, bool) {
	wanted := cookie(name)
	for entry := range l.After(wanted - 1) {
		if entry.Cookie != wanted {
			break
		}
		if entry.Name == name {
			return entry, true
		}
	}
	return Entry{}, false
}

// Follows reports whether an entry is the first after an offset.
func (l *Listing) Follows(offset uint64, entry Entry) bool {
	for next := range l.After(offset) {
		return next.Name == entry.Name
	}
	return false
}

// size is roughly the memory that a listing takes. l may be nil.
func (l *Listing) size() int {
	if l == nil {
		return 0
	}
	return len(l.entries)*int(unsafe.Sizeof(listed{})) + len(l.names) + 4*len(l.mixedCase)
}

// AsOf is when the call began that gave a listing. It needs the table's lock.
func (l *Listing) AsOf() Instant { return l.asOf }

// Listing returns a directory's listing if that user may see it, and whether it is fresh.
func (t *Table) Listing(dir *Node, uid uint32) (l *Listing, fresh bool) {
	l = dir.dir.listing
	if l == nil || l.reader != permitFor(uid) {
		return nil, false
	}
	return l, !l.expired && t.namesFresh(l.asOf)
}

// SetListing keeps what a user's call that began at start has listed, unless the names have changed since.
func (t *Table) SetListing(dir *Node, l *Listing, uid uint32, start Instant) {
	l.dev = dir.attr.Dev
	l.asOf = start
	l.reader = permitFor(uid)
	if dir.dir.changedAt < start {
		t.listings.replace(dir, l)
	}
}

// Expire has a node's attributes, and a directory's listing, fetched again.
func (t *Table) Expire(n *Node) {
	n.flags |= Expired
	if n.dir != nil {
		t.listings.replace(n, nil)
	}
}

// MarkNamesChanged notes that a mount of this cache has changed the names in a directory.
func (t *Table) MarkNamesChanged(dir *Node) {
	t.MarkChanged(dir)
	dir.dir.changedAt = dir.asOf
	t.listings.replace(dir, nil)
}

// DistrustNames makes the mount look again for every name that it has found missing, and returns
// those that the kernel remembers. It is paced.
func (t *Table) DistrustNames() []Key {
	t.namesFrom = t.Now()
	keys := t.Negative.takeAll()
	for _, key := range keys {
		if dir := t.Get(key.Parent); dir != nil {
			dir.flags |= Expired
		}
		t.pace()
	}
	return keys
}
