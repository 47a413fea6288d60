package inode

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"stagefs/internal/origin"
)

// maxListerBytes bounds the memory of one listing while it is made. It allows over a million names.
const maxListerBytes = 56 << 20

// Lister makes a listing from a directory's entries as they arrive, in any order. If they are too
// many it keeps those with the lowest cookies. It needs no lock.
type Lister struct {
	cookies cookieRange
	limit   int
	count   int
	parts   []string // records, a part at a time so that none is ever copied to grow
	size    int      // of parts
	last    []byte   // the records that follow parts
}

// sortKey is what Finish needs for each entry.
type sortKey struct {
	cookie uint64
	start  uint32
}

const (
	sortKeySize = 16
	partSize    = 64 << 10
)

// NewLister leaves out the entries up to an offset, which is zero or that of [Listing.Next].
func NewLister(offset uint64) *Lister {
	if offset < FirstCookie {
		offset = 0
	}
	return &Lister{cookies: cookieRange{offset, lastCookie}, limit: maxListerBytes}
}

// Add takes more entries.
func (b *Lister) Add(entries ...origin.DirEntry) {
	for _, e := range entries {
		b.add(e)
	}
}

func (b *Lister) add(e origin.DirEntry) {
	if !b.Covers(e.Name) || strings.Contains(e.Name, "/") {
		return
	}
	b.last = appendRecord(b.last, e)
	b.count++
	if len(b.last) >= partSize {
		b.endPart()
	}
	if b.size+len(b.last)+b.count*sortKeySize > b.limit {
		b.narrow()
	}
}

func (b *Lister) endPart() {
	b.parts = append(b.parts, string(b.last))
	b.size += len(b.last)
	b.last = b.last[:0]
}

// narrow gives up the last quarter of the range. Cookies are hashes, so that is about a quarter of the entries.
func (b *Lister) narrow() {
	b.cookies.last -= (b.cookies.last - b.cookies.after) / 4
	b.DeleteFunc(func(origin.DirEntry) bool { return false })
}

// Covers reports whether a name is among the entries if the directory has it.
func (b *Lister) Covers(name string) bool { return b.cookies.has(cookie(name)) }

// All yields the entries so far.
func (b *Lister) All() iter.Seq[origin.DirEntry] {
	b.endPart()
	return func(yield func(origin.DirEntry) bool) {
		for _, part := range b.parts {
			for _, e := range eachRecord(part) {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// DeleteFunc removes the entries that match.
func (b *Lister) DeleteFunc(match func(origin.DirEntry) bool) {
	b.endPart()
	parts := b.parts
	b.parts, b.size, b.count = nil, 0, 0
	for i, part := range parts {
		parts[i] = "" // The old and the new would not both fit the limit.
		for _, e := range eachRecord(part) {
			if !match(e) {
				b.add(e)
			}
		}
	}
}

// eachRecord yields some records with their starts.
func eachRecord(records string) iter.Seq2[int, origin.DirEntry] {
	return func(yield func(int, origin.DirEntry) bool) {
		for start := 0; start < len(records); {
			e, rest := cutRecord(records[start:])
			if !yield(start, e) {
				return
			}
			start = len(records) - len(rest)
		}
	}
}

// Finish ends the lister's use. If an earlier listing has the same entries, the two share their
// memory: every rank of a job may have the dataset's directory open at once.
func (b *Lister) Finish(earlier *Listing) *Listing {
	b.endPart()
	l := &Listing{cookies: b.cookies}
	if earlier != nil && b.equals(earlier.records) {
		l.records, l.starts, l.mixedCase = earlier.records, earlier.starts, earlier.mixedCase
		return l
	}
	l.records = strings.Join(b.parts, "")
	b.parts = nil
	keys := make([]sortKey, 0, b.count)
	for start, e := range eachRecord(l.records) {
		keys = append(keys, sortKey{cookie(e.Name), uint32(start)})
		if lower := strings.ToLower(e.Name); lower != e.Name {
			l.mixedCase = append(l.mixedCase, foldedHash(lower))
		}
	}
	slices.Sort(l.mixedCase)
	slices.SortFunc(keys, func(a, b sortKey) int { return cmp.Compare(a.cookie, b.cookie) })
	l.starts = make([]uint32, len(keys))
	for i, key := range keys {
		l.starts[i] = key.start
	}
	return l
}

func (b *Lister) equals(records string) bool {
	for _, part := range b.parts {
		rest, found := strings.CutPrefix(records, part)
		if !found {
			return false
		}
		records = rest
	}
	return records == ""
}
