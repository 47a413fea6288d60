package openfile

import (
	"log/slog"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inflight"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/kind"
	"stagefs/fs/internal/neighbours"
	"stagefs/fs/internal/paths"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/served"
	"stagefs/fs/internal/settle"
	"stagefs/internal/origin"
)

// Keeper holds descriptors for a later server.
type Keeper interface {
	Hold(key string, fd int)
	Drop(key string)
}

// Kernel is the kernel's cache of the mount's files.
type Kernel interface {
	Attr(node uint64)
	PagesFrom(node uint64, off int64, wait device.Wait)
	PagesBeforeRead(node uint64, reader uint32)
	SizeBeforeRead(node uint64, reader uint32, size int64)
	Growth(node uint64, size int64, stillTrue func() bool)
}

// Locks says which files are locked. A lock's holder expects to see others' writes.
type Locks interface {
	AnyLocked(node uint64) bool
	FlockedLocked(node uint64) bool
	LostLocked(node, handle uint64) bool
}

// Listener hears of the events that concern other owners. Its methods run inside a step.
type Listener interface {
	// OpenedLocked is a reader's open of a file that can be cached. filled says that nothing has to be fetched.
	OpenedLocked(c request.Caller, n *inode.Node, askedOrigin, filled bool)
	// ReadLocked is a read from a file's copy.
	ReadLocked(n *inode.Node, off, length int64)
	// ClosedLocked follows the close of a node's last handle.
	ClosedLocked(n *inode.Node)
	// AttrChangingLocked comes before a node gets those attributes.
	AttrChangingLocked(n *inode.Node, attr origin.Attr)
}

// Config is what a Table works with.
type Config struct {
	Lock       *journal.Lock
	Waiter     request.Waiter
	Records    *journal.Log
	Nodes      *inode.Table
	Paths      *paths.Resolver
	Invalidate *invalidate.Invalidator
	Retries    *inflight.Retries
	Neighbours *neighbours.Teller
	Origin     *origin.Origin
	Cache      *cache.Cache
	Counters   *cache.Counters
	Settling   *settle.Checker
	Log        *slog.Logger

	Kernel   Kernel
	Backings Backings // nil without passthrough
	Keeper   Keeper
	Locks    Locks
	Peers    Peers
	Listener Listener

	Policy kind.Policy
	User   *origin.Identity // the mount's own
	// MapsDirectFiles says that the kernel lets a program map a handle that bypasses the pages.
	MapsDirectFiles bool
}

// Table is a mount's open files.
type Table struct {
	lock       *journal.Lock
	waiter     request.Waiter
	nodes      *inode.Table
	paths      *paths.Resolver
	invalidate *invalidate.Invalidator
	retries    *inflight.Retries
	neighbours *neighbours.Teller
	origin     *origin.Origin
	cache      *cache.Cache
	counters   *cache.Counters
	settling   *settle.Checker
	log        *slog.Logger
	kernel     Kernel
	backings   Backings
	keeper     Keeper
	locks      Locks
	peers      Peers
	listener   Listener

	policy          kind.Policy
	mapsDirectFiles bool

	// The lock guards these.
	files          map[*inode.Node]*file
	handles        *handleTable
	opening        map[*inode.Node]struct{}       // a first reader is opening them on the origin
	served         map[*inode.Node]*served.Record // without one, any part of a wasServed file may have been
	writeErrors    map[*inode.Node]syscall.Errno  // with writeFailed; a later server knows only that there was one
	watched        int                            // how many files have a watch
	mayPassThrough bool
}

// New makes a table with no open file, and makes it the owner of the nodes.
func New(c Config) *Table {
	t := &Table{
		lock: c.Lock, waiter: c.Waiter, nodes: c.Nodes, paths: c.Paths, invalidate: c.Invalidate, retries: c.Retries,
		neighbours: c.Neighbours, origin: c.Origin, cache: c.Cache, counters: c.Counters, settling: c.Settling, log: c.Log,
		kernel: c.Kernel, backings: c.Backings, keeper: c.Keeper, locks: c.Locks, peers: c.Peers, listener: c.Listener,
		policy: c.Policy, mapsDirectFiles: c.MapsDirectFiles, mayPassThrough: c.Backings != nil,

		files:       map[*inode.Node]*file{},
		handles:     newHandleTable(c.Records, c.User),
		opening:     map[*inode.Node]struct{}{},
		served:      map[*inode.Node]*served.Record{},
		writeErrors: map[*inode.Node]syscall.Errno{},
	}
	c.Nodes.SetOwner(nodeOwner{t})
	return t
}

// file is a node that is open.
type file struct {
	node    *inode.Node
	state   state
	as      *origin.Identity // who opened it first
	handles int
	writers []*Handle

	source       *origin.File // for reading; opened when it is needed
	sourcePinned bool         // the keeper holds source, which could not be opened again

	content *cache.Reader // if the state has a copy
	edit    *edit         // in state edited
	backing backing       // in states passthrough and outdated
	failure syscall.Errno // in state discarded

	pages  pageState
	watch  watchState
	checks readChecks

	// Calls take turns by these.
	comparing  bool // one is deciding whether to follow a change
	writing    int  // how many are changing its data
	writesHeld bool // one is moving the writers to another file
}

// fileOf returns nil for a node that is not open, and for nil.
func (t *Table) fileOf(n *inode.Node) *file {
	if n == nil || !n.Is(inode.Open) {
		return nil
	}
	return t.files[n]
}

// descriptor returns a descriptor of the file that is at hand, or nil. f may be nil.
func (f *file) descriptor() *origin.File {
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

// hasReadOnlyHandles reports whether any handle depends on the source descriptor.
func (f *file) hasReadOnlyHandles() bool { return f.handles > len(f.writers) }

// hasReaders reports whether any handle can read the kernel's pages.
func (f *file) hasReaders() bool {
	return f.hasReadOnlyHandles() || slices.ContainsFunc(f.writers, (*Handle).Reads)
}

// DescriptorLocked returns a descriptor of a node's file that is at hand, or nil.
func (t *Table) DescriptorLocked(n *inode.Node) *origin.File { return t.fileOf(n).descriptor() }

// WithTarget runs work on a node's open file if it has one, and else on its path.
func (t *Table) WithTarget(c request.Caller, n *inode.Node, work func(origin.Target) error) error {
	var open *origin.File
	t.lock.Do(func() { open = t.DescriptorLocked(n) })
	return t.paths.WithTarget(c, n, open, work)
}

// HandleLocked returns the handle with that id, or nil.
func (t *Table) HandleLocked(id uint64) *Handle { return t.handles.byID[id] }

// CountLocked is the number of handles.
func (t *Table) CountLocked() int { return len(t.handles.byID) }

// AddLocked counts a handle as open on a node. The journal hears of it when its open is answered.
func (t *Table) AddLocked(h *Handle, n *inode.Node) {
	f := t.fileOf(n)
	if f == nil {
		f = &file{node: n, as: h.as, pages: pageState{shownSize: n.Attr().Size}}
		t.files[n] = f
		t.nodes.Set(n, inode.Open)
	}
	h.file = f
	t.handles.add(h)
	f.handles++
	if h.Writes() {
		f.writers = append(f.writers, h)
	}
	if h.flags&unix.O_CREAT != 0 && n.Attr().Size == 0 { // The kernel leaves that flag out for a file that exists.
		t.nodes.Mark(n, made)
	}
}

// CloseLocked closes a handle, unless it is closed already.
func (t *Table) CloseLocked(h *Handle) {
	if !t.handles.has(h) {
		return
	}
	f := h.file
	t.handles.remove(h)
	t.noteRequest(h)
	if h.held {
		t.lock.After(func() { t.keeper.Drop(h.key()) })
	}
	if h.origin != nil {
		t.lock.After(h.origin.Close)
	}
	if h.Writes() {
		f.writers = slices.DeleteFunc(f.writers, func(other *Handle) bool { return other == h })
		if len(f.writers) == 0 {
			t.apply(f, onWritersGone)
		}
		t.lock.Wake()
	}
	f.handles--
	if f.handles == 0 {
		t.closeFile(f)
	}
}

// CloseAllLocked is for the end of the mount.
func (t *Table) CloseAllLocked() {
	for _, h := range t.handles.byID {
		t.CloseLocked(h)
	}
}

// CloseQuicklyLocked closes a handle if that takes no call to the origin, and reports whether it did.
func (t *Table) CloseQuicklyLocked(id uint64) bool {
	h := t.handles.byID[id]
	if h == nil {
		return false
	}
	n := h.Node()
	if !n.Is(inode.Named) || h.file.descriptor() != nil || t.locks.AnyLocked(n.ID()) {
		return false
	}
	t.CloseLocked(h)
	return true
}

func (t *Table) closeFile(f *file) {
	n := f.node
	t.closeSource(f)
	if f.content != nil && f.content.Complete() { // The copy covers whatever was served.
		delete(t.served, n)
	}
	if id := f.backing.id; id != 0 && t.backings != nil {
		t.lock.After(func() { t.backings.CloseBacking(id) })
	}
	t.unwatch(f)
	t.enter(f, closed)
	delete(t.files, n)
	t.nodes.Clear(n, inode.Open)
	t.listener.ClosedLocked(n)
	t.nodes.Collect(n)
}

// nodeOwner is the table as the [inode.Owner] of the mount's nodes. Its methods run inside a step.
type nodeOwner struct{ t *Table }

func (o nodeOwner) MayBecome(n *inode.Node, attr origin.Attr) bool {
	f, old := o.t.fileOf(n), n.Attr()
	switch {
	case f == nil: // A file with other names keeps its node for those.
		return old.SameFile(attr) || old.Nlink <= 1
	case !old.SameFile(attr) || f.state.isSnapshot():
		return false
	}
	// Readers who share the file with a writer or a lock share the origin's fate too.
	return !f.state.keepsVersion() || len(f.writers) > 0 || o.t.locks.AnyLocked(n.ID())
}

func (o nodeOwner) DataChanged(n *inode.Node, elsewhere bool) { o.t.dataChanged(n, elsewhere) }

func (o nodeOwner) AttrChanging(n *inode.Node, attr origin.Attr) {
	hasAttr := n.Attr().Mode != 0
	if hasAttr && !n.Attr().SameFile(attr) { // What became of writes to the old file says nothing about this one.
		o.t.nodes.Unmark(n, unsynced|made)
		o.t.forgetWriteErrors(n)
	}
	o.t.settling.Observe(attr.Ctime)
	o.t.listener.AttrChangingLocked(n, attr)
}

// Needs keeps a file with a hole from passing for a whole one when it is looked up again.
func (nodeOwner) Needs(n *inode.Node) bool { return n.HasMark(writeFailed | pagesLost) }

func (o nodeOwner) Dropped(n *inode.Node) {
	delete(o.t.served, n)
	delete(o.t.writeErrors, n)
}

// dataChanged is for a file whose cached bytes and pages no longer count.
func (t *Table) dataChanged(n *inode.Node, elsewhere bool) {
	t.nodes.Unmark(n, wasServed)
	delete(t.served, n)
	t.markPagesStale(n)
	f := t.fileOf(n)
	if f == nil {
		if elsewhere && t.policy.Shared() { // Somebody has dealt with it.
			t.nodes.Unmark(n, pagesLost)
		}
		return
	}
	f.watch.outdated = f.watch.outdated || elsewhere
	t.closeContent(f)
	if elsewhere && !t.nodes.Settled(n) {
		t.apply(f, onChangedAgain)
	} else {
		t.apply(f, onChanged)
	}
}
