package inode

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// maxMissing is how many missing names of one directory are remembered without a listing.
const maxMissing = 256

// NoteMissing remembers that a call which began at start did not find a name.
func (t *Table) NoteMissing(at Dentry, start Instant) {
	dir := at.Parent.directory()
	if dir.changedAt >= start || len(dir.missing) >= maxMissing {
		return
	}
	if dir.missing == nil {
		dir.missing = map[string]Instant{}
	}
	dir.missing[strings.Clone(at.Name)] = start
}

// KnownMissing reports whether a user's lookup of a name can be answered with "not found", and as of when.
func (t *Table) KnownMissing(at Dentry, uid uint32) (asOf Instant, missing bool) {
	if asOf, noted := at.Parent.directory().missing[at.Name]; noted && t.namesFresh(at.Parent, asOf) {
		return asOf, true
	}
	listing, fresh := t.Listing(at.Parent, uid)
	if !fresh || !listing.rulesOut(at.Name) {
		return 0, false
	}
	return listing.asOf, true
}

func (t *Table) namesFresh(dir *Node, asOf Instant) bool {
	return asOf >= t.namesFrom && t.RemainingFor(dir, asOf) > 0
}

// rulesOut reports whether a lookup of a name is sure to fail in the directory that was listed.
// An origin may have names that it does not list (.snapshot, .zfs, ~snapshot, @GMT-…), and may ignore
// case or Unicode normalisation. We do not find out whether it does: any name that could be affected is asked for.
func (l *Listing) rulesOut(name string) bool {
	const nameMax = 255
	mayBeHidden := strings.IndexByte(".~#@", name[0]) >= 0
	if l.Partial || l.cookies != allCookies || mayBeHidden || len(name) > nameMax || !isASCII(name) {
		return false
	}
	lower := strings.ToLower(name)
	_, listed := l.Find(lower)
	_, listedInOtherCase := slices.BinarySearch(l.mixedCase, foldedHash(lower))
	return !listed && !listedInOtherCase
}

// Omits reports whether the whole directory was listed, and without that very name.
func (l *Listing) Omits(name string) bool {
	_, listed := l.Find(name)
	return !listed && !l.Partial && l.cookies == allCookies
}

func foldedHash(lower string) uint32 { return uint32(cookie(lower)) }

func isASCII(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf })
}
