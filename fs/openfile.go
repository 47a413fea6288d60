package fs

import (
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/atomicsave"
	"stagefs/fs/internal/filelock"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/settle"
	"stagefs/internal/origin"
)

// openFile is the state of a node that is open. The mount's lock guards it.
type openFile struct {
	handles int
	writers []*handle
	as      *origin.Identity // who opened it first
	written bool             // by one of the present writers
	save    *atomicsave.Save

	source       *origin.File  // for reading; opened when it is needed
	sourcePinned bool          // the keeper holds source, which could not be opened again
	content      *cache.Reader // nil while reads go straight to the origin
	backing      backing

	pages  pageState
	watch  watchState
	checks readChecks

	comparing bool  // a call is deciding whether to follow a change
	edit      *edit // the last change that it decided against, or nil
}

// pageState is what we know of the kernel's pages of an open file.
type pageState struct {
	// droppedBy is the handle whose open told the kernel to drop stale pages. The next request on it
	// proves that the kernel has done so, and later opens may keep the pages again.
	droppedBy *handle
	// shownSize is the size that the kernel is known to have, with no padding in its pages before it.
	shownSize int64
	// mayExist says that a handle which goes through the pages has been open, so a direct write must drop them.
	mayExist bool
}

// descriptorLocked returns a descriptor of the file that is at hand, or nil. f may be nil.
func (f *openFile) descriptorLocked() *origin.File {
	if f == nil {
		return nil
	}
	for _, writer := range f.writers {
		if writer.origin != nil {
			return writer.origin
		}
	}
	if f.source != nil && f.source.IsOpen() {
		return f.source
	}
	return nil
}

// hasReadOnlyHandlesLocked reports whether any handle depends on the source descriptor.
func (f *openFile) hasReadOnlyHandlesLocked() bool { return f.handles > len(f.writers) }

// hasReadersLocked reports whether any handle can read the kernel's pages.
func (f *openFile) hasReadersLocked() bool {
	return f.hasReadOnlyHandlesLocked() || slices.ContainsFunc(f.writers, (*handle).reads)
}

// openFiles owns the handles, and the state of the nodes that are open.
type openFiles struct {
	*core
	handles *handleTable
	saves   *saveTable
	locks   *filelock.Table
	space   space
	clock   *settle.Checker
	watched int // how many files have a watch
}

func (all *openFiles) openLocked(n *node, as *origin.Identity) *openFile {
	if n.Open == nil {
		n.Open = &openFile{as: as, pages: pageState{shownSize: n.Attr().Size}}
	}
	return n.Open
}

// addHandleLocked counts a handle as open. The caller publishes it when the open has succeeded.
func (all *openFiles) addHandleLocked(h *handle) {
	f := all.openLocked(h.node, h.as)
	all.handles.add(h)
	f.handles++
	if h.writes() {
		f.writers = append(f.writers, h)
	}
	if h.flags&unix.O_CREAT != 0 && h.node.Attr().Size == 0 { // The kernel leaves that flag out for a file that exists.
		all.nodes.Set(h.node, inode.Made)
	}
}

func (all *openFiles) handle(id uint64) (h *handle) {
	all.lock.Do(func() { h = all.handles.byID[id] })
	return h
}

func (all *openFiles) closeHandleLocked(h *handle) {
	if !all.handles.has(h) {
		return
	}
	f := h.node.Open
	all.handles.remove(h)
	all.noteRequestLocked(h)
	if h.origin != nil {
		if h.held {
			all.lock.After(func() { all.config.Keeper.Drop(h.key()) })
		}
		all.lock.After(h.origin.Close)
	}
	if h.writes() {
		f.writers = slices.DeleteFunc(f.writers, func(other *handle) bool { return other == h })
		f.written = f.written && len(f.writers) > 0
		all.lock.Wake()
	}
	f.handles--
	if f.handles == 0 {
		all.closeLocked(h.node)
	}
}

func (all *openFiles) closeLocked(n *node) {
	f := n.Open
	all.closeSourceLocked(n)
	if f.content != nil {
		if f.content.Complete() { // The copy covers whatever was served.
			n.SetServedRecord(nil)
		}
		all.lock.After(f.content.Close)
	}
	if id := f.backing.id; id != 0 {
		all.lock.After(func() { all.device.CloseBacking(id) })
	}
	all.unwatchLocked(f)
	all.locks.CloseAllLocked(all.self().Caller, n.ID())
	all.saves.end(n)
	n.Open = nil
	all.nodes.Clear(n, inode.Live)
	all.space.freeLocked(n)
	all.nodes.Collect(n)
}

// noteRequestLocked is for any request on a handle; see pageState.droppedBy.
func (all *openFiles) noteRequestLocked(h *handle) {
	if pages := &h.node.Open.pages; pages.droppedBy == h {
		pages.droppedBy = nil
		all.nodes.Clear(h.node, inode.StalePages)
	}
}

// markPagesStaleLocked has the next open drop the kernel's pages.
func (all *openFiles) markPagesStaleLocked(n *node) {
	if n.Open != nil {
		n.Open.pages.droppedBy = nil
	}
	if all.policy.Shared() {
		all.nodes.Set(n, inode.StalePages)
	}
}

// fillOpenLocked tells the kernel how to treat a handle.
func (all *openFiles) fillOpenLocked(h *handle, out *fuse.OpenOut) {
	n, f := h.node, h.node.Open
	*out = fuse.OpenOut{Fh: h.id}
	f.pages.mayExist = f.pages.mayExist || !h.direct
	switch {
	case f.backing.id != 0:
		out.OpenFlags = fuse.FOPEN_PASSTHROUGH
		out.BackingID = f.backing.id
	case n.Is(inode.StalePages) && !h.onlyAppends():
		f.pages.droppedBy = h
	default:
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	}
	if h.direct || h.onlyAppends() {
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO
	}
	// Any close ends its process's record locks, even those that are taken later, and only FLUSH tells
	// of it. A mount with a TTL does without for its readers, whose opens and closes have to be quick.
	mayLockLater := all.config.TTL == 0 && all.policy.OriginLocks
	if len(f.writers) == 0 && !all.locks.AnyLocked(n.ID()) && !mayLockLater {
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
	}
}

// reopen answers a repeated request whose handle an earlier server has made.
func (all *openFiles) reopen(r request, out *fuse.OpenOut) (h *handle) {
	if !r.Repeat {
		return nil
	}
	all.lock.Do(func() {
		h = all.handles.byID[r.id]
		if h != nil {
			all.fillOpenLocked(h, out)
		}
	})
	return h
}

// MayBecome, DataChanged and AttrChanging make this the table's [inode.Owner]. They run inside a step.

func (all *openFiles) MayBecome(n *node, attr origin.Attr) bool {
	f, old := n.Open, n.Attr()
	switch {
	case f == nil: // A file with other names keeps its node for those.
		return old.SameFile(attr) || old.Nlink <= 1
	case !old.SameFile(attr):
		return false
	case f.backing.inUse(): // Its handles read a snapshot.
		return false
	}
	// Readers of a cached version are promised never to get another. All others share the origin's fate.
	return f.content == nil || len(f.writers) > 0 || n.Is(inode.Live) || all.locks.AnyLocked(n.ID())
}

func (all *openFiles) DataChanged(n *node, elsewhere bool) {
	all.markPagesStaleLocked(n)
	if elsewhere && n.Open == nil && all.policy.Shared() { // Somebody has dealt with it.
		all.nodes.Clear(n, inode.PagesLost)
	}
	f := n.Open
	if f == nil {
		return
	}
	if elsewhere && f.content == nil && f.handles > 0 && !all.nodes.Settled(n) {
		all.nodes.Set(n, inode.Live)
	}
	f.edit = nil
	f.watch.outdated = f.watch.outdated || elsewhere
	f.backing.outdated = f.backing.inUse()
	if f.content != nil {
		all.lock.After(f.content.Close)
		f.content = nil
	}
}

func (all *openFiles) AttrChanging(n *node, attr origin.Attr) {
	all.clock.Observe(attr.Ctime)
	all.space.chargeLocked(n, attr)
}
