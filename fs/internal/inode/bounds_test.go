//go:build !race

// These tests are large and have one goroutine, so the race detector would only make them slow.

package inode

import (
	"maps"
	"math"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// walker looks names up as the kernel would, and forgets those that a sweep asks it to.
type walker struct {
	table  *Table
	inodes uint64
}

func newWalker(t *testing.T) *walker {
	table, log := openTable(t, newMemory(t))
	log.Close()
	return &walker{table: table}
}

func (w *walker) lookUp(dir *Node, kind uint16) *Node {
	w.inodes++
	attr := origin.Attr{Ino: w.inodes, Mode: kind, Nlink: 1}
	n := w.table.Place(Dentry{dir, strconv.FormatUint(w.inodes, 10)}, attr, 0)
	w.table.Reference(n)
	w.table.Commit()
	return n
}

func (w *walker) sweep(cachedFiles int, isCached func(*Node) bool) {
	for _, surplus := range w.table.Sweep(cachedFiles, isCached) {
		w.table.Forget(surplus.ID, 1)
	}
	w.table.Commit()
}

func TestAWalkOfAnyShapeLeavesABoundedTable(t *testing.T) {
	for name, depth := range map[string]int{"one directory": 0, "deep directories": 19} {
		t.Run(name, func(t *testing.T) {
			w := newWalker(t)
			held := w.lookUp(w.lookUp(w.table.Root(), unix.S_IFDIR), unix.S_IFREG)
			w.table.Set(held, Pinned)
			for w.inodes < 2*spareNodes {
				for end := w.inodes + sweepStep; w.inodes < end; {
					dir := w.table.Root()
					for range depth {
						dir = w.lookUp(dir, unix.S_IFDIR)
					}
					w.lookUp(dir, unix.S_IFREG)
				}
				w.sweep(math.MaxInt32, nil)
				if nodes := w.table.nodes.Len(); nodes > spareNodes+3*sweepStep {
					t.Fatalf("%d nodes are left after %d lookups", nodes, w.inodes)
				}
			}
			if w.table.NodeAt("1/2") != held {
				t.Error("a node that is in use has lost its name")
			}
		})
	}
}

func TestASweepKeepsTheNodesOfCachedFilesThatWereRead(t *testing.T) {
	const cachedFiles = 1000
	w := newWalker(t)
	isCached := func(n *Node) bool { return n.Attr().Ino <= cachedFiles }
	for range 2 * spareNodes {
		w.table.Permit(w.lookUp(w.table.Root(), unix.S_IFREG), 0)
	}
	w.sweep(cachedFiles, isCached)
	w.sweep(cachedFiles, isCached)
	if nodes := w.table.nodes.Len(); nodes != spareNodes+cachedFiles || w.table.read != nodes-1 {
		t.Errorf("%d nodes are left, and %d count as read", nodes, w.table.read)
	}
	for number := 1; number <= cachedFiles; number++ {
		if n := w.table.NodeAt(strconv.Itoa(number)); n == nil || !n.KnownToKernel() {
			t.Fatalf("cached file %d was forgotten", number)
		}
	}
}

func TestASweepKeepsTheMarksOfFilesThatWereJustWritten(t *testing.T) {
	w := newWalker(t)
	for range 2 * spareNodes {
		w.table.Mark(w.lookUp(w.table.Root(), unix.S_IFREG), 1)
	}
	if surplus := w.table.Sweep(0, nil); len(surplus) > 0 {
		t.Errorf("%d would be forgotten at once", len(surplus))
	}
	w.table.Backdate(marksLast)
	if surplus := w.table.Sweep(0, nil); len(surplus) < spareNodes {
		t.Errorf("only %d would be forgotten later", len(surplus))
	}
}

func TestNodesThatShareAttributesKeepTheirOwn(t *testing.T) {
	w := newWalker(t)
	attr := origin.Attr{Ino: 1, Size: 5<<32 | 1<<31, Blocks: 1 << 40, Atime: -1, Mode: unix.S_IFLNK, Nlink: 1, UID: 7}
	first := w.table.Place(Dentry{w.table.Root(), "first"}, attr, 0)
	second := w.table.Place(Dentry{w.table.Root(), "second"}, attr, 0)
	first.SetTarget([]byte("target"))
	changed := attr
	changed.UID++
	w.table.SetVersion(first, changed, 0)
	if first.Attr() != changed || string(first.Target()) != "target" || second.Attr() != attr || second.Target() != nil {
		t.Errorf("they have %+v with %q, and %+v with %q", first.Attr(), first.Target(), second.Attr(), second.Target())
	}
}

func TestTheListingsOfAHugeDirectoryHaveEachNameOnce(t *testing.T) {
	const limit = 10_000
	want := map[string]origin.DirEntry{}
	for i := range uint64(2000) {
		e := origin.DirEntry{Name: strconv.FormatUint(i, 10), Ino: i << (i % 64), Kind: unix.S_IFSOCK}
		want[e.Name] = e
	}
	got := map[string]origin.DirEntry{}
	for offset, more := uint64(0), true; more; {
		lister := NewLister(offset)
		lister.limit = limit
		for _, e := range want {
			lister.Add(e)
		}
		listing := lister.Finish(nil)
		if listing.size() > limit || listing.rulesOut("other") {
			t.Fatalf("the listing after %d takes %d bytes, or passes for another", offset, listing.size())
		}
		for e := range listing.After(offset) {
			if _, twice := got[e.Name]; twice {
				t.Fatalf("%s is listed twice", e.Name)
			}
			got[e.Name] = e.DirEntry
		}
		if _, lacks := listing.Lacks(offset); lacks {
			t.Fatalf("the listing after %d lacks its own start", offset)
		}
		for e := range listing.After(offset) {
			offset = e.Cookie
		}
		offset, more = listing.Lacks(offset)
	}
	if !maps.Equal(got, want) {
		t.Errorf("the listings have %d of %d entries, or wrong ones", len(got), len(want))
	}
}
