package fs

import (
	"cmp"
	"errors"
	"hash/fnv"
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// firstCookie follows the offsets of "." and "..".
const firstCookie = 3

// listing is a directory's names at one moment, packed, in the order of their cookies.
// Only its flags change once it is made.
type listing struct {
	entries []listed
	names   string
	dev     uint32
	asOf    instant
	reader  permit

	expired bool
	shown   bool // the kernel's own copy was made from this one
}

type listed struct {
	cookie uint64
	ino    uint64
	start  uint32
	length uint16
	kind   uint8
}

// cookie is the offset that follows a name in a directory stream. It depends on the name alone,
// so a stream can go on in any later listing, and in any later daemon.
func cookie(name string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name))
	return hash.Sum64()>>2 + firstCookie
}

func newListing(entries []origin.DirEntry) *listing {
	l := &listing{entries: make([]listed, len(entries))}
	var names strings.Builder
	for i, e := range entries {
		l.entries[i] = listed{cookie(e.Name), e.Ino, uint32(names.Len()), uint16(len(e.Name)), uint8(e.Kind >> 12)}
		names.WriteString(e.Name)
	}
	l.names = strings.Clone(names.String())
	slices.SortFunc(l.entries, func(a, b listed) int { return cmp.Compare(a.cookie, b.cookie) })
	return l
}

func (l *listing) name(e listed) string { return l.names[e.start:][:e.length] }

func (e listed) mode() uint32 { return uint32(e.kind) << 12 }

// after returns the entries that follow an offset.
func (l *listing) after(offset uint64) []listed {
	return l.entries[sort.Search(len(l.entries), func(i int) bool { return l.entries[i].cookie > offset }):]
}

// usable returns the directory's listing if the caller may see it, and whether it is fresh.
func (m *Mount) usable(c caller, dir *node) (l *listing, fresh bool) {
	if l = dir.dir.listing; l == nil || !l.reader.admits(c.uid) {
		return nil, false
	}
	return l, !l.expired && l.asOf >= m.namesFrom && m.remaining(l.asOf) > 0
}

// openDir opens a directory on the origin, which is also the test of the right to list it.
func (m *Mount) openDir(c caller, dir *node) (opened origin.Opened, err error) {
	start := m.now()
	err = m.on(c, dir, func(path string) (err error) {
		opened, err = m.origin.Open(c.Caller, origin.Target{Path: path}, unix.O_RDONLY|unix.O_DIRECTORY, origin.Mode{})
		return err
	})
	if err == nil {
		opened.File.Follow(m.locator(dir))
		m.locked(func() { m.learn(dir, opened.Attr, start) })
	}
	return opened, err
}

// list returns a directory's listing, from open if that is not nil, which it closes.
func (m *Mount) list(c caller, dir *node, open *origin.File) (*listing, error) {
	var known *listing
	var fresh bool
	var err error
	m.locked(func() { known, fresh = m.usable(c, dir) })
	c = c.impatient(known != nil)
	if !fresh && open == nil {
		var opened origin.Opened
		opened, err = m.openDir(c, dir)
		open = opened.File
	}
	if open != nil {
		defer open.Close()
	}
	var entries []origin.DirEntry
	start := m.now()
	if !fresh && err == nil {
		entries, err = open.List(c.Caller)
	}
	if fresh || errors.Is(err, origin.ErrUnavailable) {
		return known, nil
	} else if err != nil {
		return nil, err
	}
	l := newListing(m.withSaves(c, dir, entries))
	m.locked(func() {
		if l.dev, l.asOf, l.reader = dir.attr.Dev, start, permitFor(c.uid); dir.dir.changedAt < start {
			dir.dir.listing = l
		}
	})
	return l, nil
}
