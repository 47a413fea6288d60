package fs

import (
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/internal/origin"
)

// handle is one open of a file. Its id is that of the request that made it.
type handle struct {
	id    uint64
	node  *node
	flags uint32
	as    *origin.Identity

	origin    *origin.File // a writer's own
	unflushed bool
	inherited bool   // from an earlier daemon, and not synced since
	reached   int64  // the end of what it has written since it was last flushed
	appending uint64 // the request whose append may have taken place
}

func (h *handle) writes() bool { return h.flags&unix.O_ACCMODE != unix.O_RDONLY }

func (h *handle) reads() bool { return h.flags&unix.O_ACCMODE != unix.O_WRONLY }

func (h *handle) key() string { return "handle/" + strconv.FormatUint(h.id, 10) }

// file is the state of a node that is open.
type file struct {
	handles int
	writers []*handle
	as      *origin.Identity // who opened it first

	source  *origin.File  // for reading; opened when it is needed
	secured bool          // the keeper holds source, which could not be opened again
	content *cache.Reader // nil while reads go straight to the origin
	written bool          // by one of the present writers
	dropper *handle       // its open dropped the stale pages
	shown   int64         // the kernel's pages have no padding before this

	comparing bool         // a call is deciding whether to follow a change
	refused   *origin.Attr // the last version that it decided against

	backing     int32  // the passthrough id that all its handles share, or zero
	backingFile uint64 // that copy's inode number

	save  *save
	locks map[lockOwner]*lock

	// Only on a frozen mount, which has no handles.
	lastRead  instant
	bytesRead int64
}

// opened returns a descriptor of the file that is at hand, or nil.
func (f *file) opened() *origin.File {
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

func (m *Mount) openFile(n *node, as *origin.Identity) *file {
	if n.file == nil {
		n.file = &file{as: as, shown: n.attr.Size}
	}
	return n.file
}

func (m *Mount) addHandle(h *handle) {
	f := m.openFile(h.node, h.as)
	m.handles[h.id] = h
	if f.handles++; h.writes() {
		f.writers = append(f.writers, h)
	}
}

func (m *Mount) closeHandle(h *handle) {
	if m.handles[h.id] != h {
		return
	}
	n, f := h.node, h.node.file
	delete(m.handles, h.id)
	m.recordID(recordHandleGone, h.id)
	m.pagesDropped(h)
	if h.origin != nil {
		m.after(func() { m.config.Keeper.Drop(h.key()); h.origin.Close() })
	}
	f.writers = slices.DeleteFunc(f.writers, func(other *handle) bool { return other == h })
	f.written = f.written && len(f.writers) > 0
	if f.handles--; f.handles == 0 {
		m.closeFile(n)
	}
}

func (m *Mount) closeFile(n *node) {
	f := n.file
	m.closeSource(n)
	if f.content != nil {
		m.after(f.content.Close)
	}
	if f.backing != 0 {
		m.after(func() { m.device.CloseBacking(f.backing) })
	}
	for owner := range f.locks {
		m.closeLock(m.self(), n, owner)
	}
	if f.save != nil {
		m.recordID(recordSaveGone, n.id)
	}
	delete(m.unopened, n)
	delete(m.saves, n)
	n.file = nil
	m.freeScratch(n)
	m.collect(n)
}

// pagesDropped is called for any request on a handle. That proves that the kernel has acted on
// the reply to its open, so opens from now on may keep the pages.
func (m *Mount) pagesDropped(h *handle) {
	if n := h.node; n.file.dropper == h {
		n.file.dropper, n.flags = nil, n.flags&^stalePages
		m.recordNode(n)
	}
}
