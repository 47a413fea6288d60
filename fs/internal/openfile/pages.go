package openfile

import (
	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
)

// pageState is what we know of the kernel's pages of an open file.
type pageState struct {
	// droppedBy is the handle whose open told the kernel to drop stale pages. The next request on it
	// proves that the kernel has done so, and later opens may keep the pages again.
	droppedBy *Handle
	// shownSize is the size that the kernel is known to have, with no padding in its pages before it.
	shownSize int64
	// mayExist says that a handle which goes through the pages has been open, so a direct write must drop them.
	mayExist bool
}

// Reply tells the kernel how to treat a new handle.
type Reply struct {
	Handle    uint64
	Backing   int32 // the copy that it is to read instead, or zero
	KeepPages bool
	Direct    bool // the handle bypasses the pages
	NoFlush   bool // its closes need no FLUSH
}

func (t *Table) reply(h *Handle) Reply {
	f, n := h.file, h.Node()
	reply := Reply{Handle: h.id, Backing: f.backing.id, Direct: h.direct || h.onlyAppends()}
	f.pages.mayExist = f.pages.mayExist || !h.direct
	switch {
	case reply.Backing != 0:
	case n.HasMark(stalePages) && !h.onlyAppends():
		f.pages.droppedBy = h
	default:
		reply.KeepPages = true
	}
	// Any close ends its process's record locks, even those that are taken later, and only FLUSH tells
	// of it. A mount with a TTL does without for its readers, whose opens and closes have to be quick.
	mayLockLater := t.nodes.TTLOf(n) == 0 && t.policy.OriginLocks
	reply.NoFlush = len(f.writers) == 0 && !t.locks.AnyLocked(n.ID()) && !mayLockLater
	return reply
}

// noteRequest is for any request on a handle; see pageState.droppedBy.
func (t *Table) noteRequest(h *Handle) {
	if pages := &h.file.pages; pages.droppedBy == h {
		pages.droppedBy = nil
		t.nodes.Unmark(h.Node(), stalePages)
	}
}

// markPagesStale has the next open drop the kernel's pages.
func (t *Table) markPagesStale(n *inode.Node) {
	if f := t.fileOf(n); f != nil {
		f.pages.droppedBy = nil
	}
	if t.policy.Shared() {
		t.nodes.Mark(n, stalePages)
	}
}

// bypassesPages reports whether a new handle is to use direct I/O.
func (t *Table) bypassesPages(h *Handle) bool {
	f := h.file
	switch {
	case !h.Writes() || f.state.isSave():
		return false
	case t.policy.Shared():
		// Each read has to reach us in any case, and this way it fetches no more than it asks for.
		return h.Reads() && t.mapsDirectFiles
	}
	// A scratch's data is in the local disk's pages, and need not be copied into the mount's as well.
	return !h.Reads() && f.handles == 1 && f.node.Attr().Size == 0
}

// ShowSizeLocked comes before a reply that gives the kernel a node's attributes. If an open file has
// grown, its pages go first, since the kernel has padded the last one with zeros.
func (t *Table) ShowSizeLocked(n *inode.Node) {
	if f := t.fileOf(n); f != nil {
		t.showSize(f, f.shownAttr().Size)
	}
}

// showGrowthAtOpen is for an open that may have found its file longer than the lookup did. A read would ask for
// the attributes first, but from Linux 6.5 sendfile and splice do not, and would end at the former size.
func (t *Table) showGrowthAtOpen(f *file, formerSize int64) {
	if size := f.shownAttr().Size; size > formerSize {
		f.pages.shownSize = min(f.pages.shownSize, formerSize)
		t.showSize(f, size)
	}
}

func (t *Table) showSize(f *file, size int64) {
	if f.state.isSnapshot() || !t.policy.Shared() {
		return
	}
	if size <= f.pages.shownSize {
		f.pages.shownSize = size
		return
	}
	if t.origin.Down() != nil { // Each try would only be one more thread behind a read that hangs.
		return
	}
	stillTrue := func() (yes bool) {
		t.lock.Do(func() {
			yes = max(f.node.Attr().Size, f.shownAttr().Size) >= size
			if yes {
				f.pages.shownSize = max(f.pages.shownSize, size)
			}
		})
		return yes
	}
	t.lock.After(func() { t.kernel.Growth(f.node.ID(), size, stillTrue) })
}

// ChangedByNeighbourLocked is for a file or directory that another mount of the cache has changed.
func (t *Table) ChangedByNeighbourLocked(n *inode.Node) {
	f := t.fileOf(n)
	if f != nil && f.state.isSnapshot() { // Its handles keep their version, so its names need another node.
		for _, at := range n.Dentries() {
			t.invalidate.NameLocked(at, device.Briefly)
		}
		t.nodes.Retire(n)
		return
	}
	kernelKnows := n.Is(inode.Changed) && !n.IsDir()
	t.nodes.MarkChanged(n)
	if f != nil {
		t.lock.After(func() { t.DropPages(n, device.Briefly) })
	} else if !kernelKnows {
		t.invalidate.AttrLocked(n)
	}
}
