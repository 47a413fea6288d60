package stageout

import (
	"cmp"
	"slices"
	"strings"
)

// span is when the job worked on a file, or on a new directory and all that is in it.
type span struct {
	// began is a time before which nothing can depend on it. A name that had another file may
	// also have had versions that never left, so there it is zero.
	began instant
	// first and finished are when the first and the last of its files were finished.
	first, finished instant
}

func spanOf(c *change) span {
	s := span{began: cmp.Or(c.version.birth, c.version.ctime), first: c.version.ctime, finished: c.version.ctime}
	for _, member := range c.inside {
		s.began = min(s.began, cmp.Or(member.version.birth, member.version.ctime))
		s.first = min(s.first, member.version.ctime)
		s.finished = max(s.finished, member.version.ctime)
	}
	if c.way != create {
		s.began = 0
	}
	return s
}

// pointerSize is the most that a marker, a pointer or an index is likely to have.
const pointerSize = 64 << 10

func (c *change) isPointer() bool { return !c.version.isDir() && c.version.size <= pointerSize }

// inOrder sorts files, links and new directories as the job finished them.
//
// A new directory arrives whole. If the job has added to it after writing a pointer outside it,
// the directory goes first, since the pointer may lead to its earlier files.
func inOrder(units []*change) []*change {
	var pointers []instant
	for _, c := range units {
		if c.isPointer() {
			pointers = append(pointers, c.version.ctime)
		}
	}
	slices.Sort(pointers)
	type place struct{ due, finished instant }
	places := make(map[*change]place, len(units))
	for _, c := range units {
		s := c.span
		due := s.finished
		if next, _ := slices.BinarySearch(pointers, s.first); c.version.isDir() && next < len(pointers) {
			due = min(due, pointers[next])
		}
		places[c] = place{due, s.finished}
	}
	// The kernel's clock has steps of some milliseconds. Within one, data goes before what may point at it.
	return slices.SortedFunc(slices.Values(units), func(a, b *change) int {
		return cmp.Or(
			cmp.Compare(places[a].due, places[b].due),
			compareFlags(b.version.isDir(), a.version.isDir()),
			cmp.Compare(places[a].finished, places[b].finished),
			compareFlags(a.version.isLink(), b.version.isLink()),
			cmp.Compare(b.version.size, a.version.size),
			strings.Compare(a.path, b.path),
		)
	})
}

// compareFlags puts false first.
func compareFlags(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
