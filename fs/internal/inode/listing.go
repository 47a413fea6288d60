package inode

import (
	"encoding/binary"
	"hash/fnv"
	"iter"
	"math"
	"math/bits"
	"sort"
	"strings"

	"stagefs/internal/origin"
)

// FirstCookie follows the offsets of "." and "..".
const FirstCookie = 3

// Listing is a directory's names at one moment, packed, in the order of their cookies.
// The names never change, so reading them needs no lock.
//
// A directory of millions of names has several listings, each for a range of cookies; see [Listing.Next].
type Listing struct {
	// Shown says that the kernel's own copy of the directory was made from this listing.
	Shown bool
	// Partial says that the directory may have names which it does not list, as an automounter's has.
	Partial bool
	// Dev is the directory's device.
	Dev uint32

	cookies   cookieRange
	records   string
	starts    []uint32 // of the records, in the order of their cookies
	mixedCase []uint32 // the sorted hashes, in lower case, of the names that are not in lower case
	asOf      Instant
	reader    permit
	expired   bool
}

// cookieRange is the cookies above after, up to and including last.
type cookieRange struct{ after, last uint64 }

const lastCookie = math.MaxUint64>>2 + FirstCookie

var allCookies = cookieRange{0, lastCookie}

func (r cookieRange) has(cookie uint64) bool { return r.after < cookie && cookie <= r.last }

// appendRecord adds the name, a slash, a byte with the kind and the inode number's length, and that number.
func appendRecord(records []byte, e origin.DirEntry) []byte {
	length := (bits.Len64(e.Ino) + 7) / 8
	records = append(records, e.Name...)
	records = append(records, '/', byte(e.Kind>>12)<<4|byte(length))
	return binary.LittleEndian.AppendUint64(records, e.Ino)[:len(records)+length]
}

// cutRecord undoes appendRecord for the first of some records.
func cutRecord(records string) (e origin.DirEntry, rest string) {
	e.Name, rest, _ = strings.Cut(records, "/")
	e.Kind = uint32(rest[0]>>4) << 12
	end := 1 + rest[0]&0xf
	var ino [8]byte
	copy(ino[:], rest[1:end])
	e.Ino = binary.LittleEndian.Uint64(ino[:])
	return e, rest[end:]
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

// NewListing is a [Lister]'s listing of those entries.
func NewListing(entries []origin.DirEntry, earlier *Listing) *Listing {
	lister := NewLister(0)
	lister.Add(entries...)
	return lister.Finish(earlier)
}

func (l *Listing) entryAt(start uint32) Entry {
	e, _ := cutRecord(l.records[start:])
	return Entry{e, l.Dev, cookie(e.Name)}
}

// After yields the entries that follow an offset.
func (l *Listing) After(offset uint64) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		first := sort.Search(len(l.starts), func(i int) bool { return l.entryAt(l.starts[i]).Cookie > offset })
		for _, start := range l.starts[first:] {
			if !yield(l.entryAt(start)) {
				return
			}
		}
	}
}

// Next returns the offset from which the directory has to be listed for the rest of its names, if it has more.
func (l *Listing) Next() (offset uint64, more bool) {
	return l.cookies.last, l.cookies.last != lastCookie
}

// Lacks reports whether the entries that follow an offset are in another listing, and from where
// the directory has to be listed for them.
func (l *Listing) Lacks(offset uint64) (from uint64, lacks bool) {
	if offset < l.cookies.after {
		return offset, true
	}
	next, more := l.Next()
	if !more {
		return 0, false
	}
	for range l.After(offset) {
		return 0, false
	}
	return max(offset, next), true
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

// emptyListingSize is a listing's struct and its place in the budget.
const emptyListingSize = 160

// size is roughly the memory that a listing takes. l may be nil.
func (l *Listing) size() int {
	if l == nil {
		return 0
	}
	return emptyListingSize + len(l.records) + 4*len(l.starts) + 4*len(l.mixedCase)
}

// AsOf is when the call began that gave a listing. It needs the table's lock.
func (l *Listing) AsOf() Instant { return l.asOf }

// Listing returns a directory's listing if that user may see it, and whether it is fresh.
func (t *Table) Listing(dir *Node, uid uint32) (l *Listing, fresh bool) {
	l = dir.directory().listing
	if l == nil || l.reader != permitFor(uid) {
		return nil, false
	}
	return l, !l.expired && t.namesFresh(dir, l.asOf)
}

// SetListing keeps what a user's call that began at start has listed, unless the names have changed since.
func (t *Table) SetListing(dir *Node, l *Listing, uid uint32, start Instant) {
	l.Dev = dir.Attr().Dev
	l.asOf = start
	l.reader = permitFor(uid)
	if dir.directory().changedAt < start {
		t.listings.replace(dir, l)
	}
}

// Expire has a node's attributes, and a directory's listing, fetched again.
func (t *Table) Expire(n *Node) {
	n.flags |= Expired
	if n.IsDir() {
		t.listings.replace(n, nil)
	}
}

// MarkNamesChanged notes that a mount of this cache has changed the names in a directory.
func (t *Table) MarkNamesChanged(dir *Node) {
	t.MarkChanged(dir)
	dir.directory().changedAt = dir.asOf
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
