package openfile

import (
	"cmp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// An open file's source is the descriptor through which its read-only handles reach the origin.

func sourceKey(n *inode.Node) string { return "source/" + strconv.FormatUint(n.ID(), 10) }

func (t *Table) sourceOf(f *file) *origin.File {
	if f.source == nil {
		f.source = t.origin.Known(f.node.Attr().Ino, unix.O_RDONLY, t.paths.Locator(f.node))
	}
	return f.source
}

// LockBaseLocked returns the descriptor that a handle's locks are taken through, or nil without such a handle.
func (t *Table) LockBaseLocked(id uint64) *origin.File {
	h := t.handles.byID[id]
	if h == nil {
		return nil
	}
	return cmp.Or(h.origin, t.sourceOf(h.file))
}

// offerSource lets an open node read through the descriptor of a file that was just opened, and closes that.
func (t *Table) offerSource(n *inode.Node, opened origin.Opened) {
	if opened.File == nil {
		return
	}
	if f := t.fileOf(n); f != nil && n.Attr().SameFile(opened.Attr) {
		t.sourceOf(f).Borrow(opened.File)
	}
	t.lock.After(opened.File.Close)
}

// SourceFromWriter opens a node's file for its readers now, since its path may soon lead elsewhere.
func (t *Table) SourceFromWriter(c request.Caller, n *inode.Node) {
	var writer *origin.File
	t.lock.Do(func() {
		if f := t.fileOf(n); f != nil && f.hasReadOnlyHandles() && !t.sourceOf(f).IsOpen() {
			writer = f.descriptor()
		}
	})
	if writer == nil {
		return
	}
	opened, err := t.origin.Open(c.Origin(), origin.Target{File: writer}, unix.O_RDONLY, origin.Mode{})
	if err == nil {
		t.lock.Do(func() { t.offerSource(n, opened) })
	}
}

func (t *Table) closeSource(f *file) {
	if f.sourcePinned {
		t.lock.After(func() { t.keeper.Drop(sourceKey(f.node)) })
	}
	if f.source != nil {
		t.lock.After(f.source.Close)
	}
	f.source = nil
	f.sourcePinned = false
}

// PinSource keeps a file readable, if it is open, through what is about to happen to its name or mode.
// n may be nil.
func (t *Table) PinSource(c request.Caller, n *inode.Node) {
	t.PinWriters(c, n)
	var f *file
	var source *origin.File
	t.lock.Do(func() {
		f = t.fileOf(n)
		if f != nil && !f.sourcePinned && f.hasReadOnlyHandles() {
			source = t.sourceOf(f)
			c.As = f.as
		}
	})
	if source == nil {
		return
	}
	if err := source.Pin(c.Origin(), func(fd int) { t.keeper.Hold(sourceKey(n), fd) }); err != nil {
		return
	}
	t.lock.Do(func() {
		if f.source == source {
			f.sourcePinned = true
		} else {
			t.lock.After(func() { t.keeper.Drop(sourceKey(n)) })
		}
	})
}

// GiveToKeeper has the keeper hold a new writer's descriptor, before the journal says that there is one.
// A scratch's writers do without until something would keep a later server from opening their file.
func (t *Table) GiveToKeeper(c request.Caller, h *Handle, opened origin.Opened) {
	canReopen := opened.Attr.Nlink > 0 && opened.Attr.Mode&0o600 == 0o600
	if h.Writes() && (t.policy.ReportsErrorsLate() || !canReopen || h.flags&unix.O_APPEND != 0) {
		held := t.hold(c, h, opened.File)
		t.lock.Do(func() { h.held = held })
	}
}

// hold gives the keeper a writer's descriptor, and reports whether there was one to give.
func (t *Table) hold(c request.Caller, h *Handle, open *origin.File) bool {
	err := open.Pin(c.Origin(), func(fd int) { t.keeper.Hold(h.key(), fd) })
	if err != nil {
		t.log.Warn("cannot give the keeper an open file, so it may not survive a takeover", "cause", err)
	}
	return err == nil
}

// PinWriters gives the keeper those of a node's writers that it does not have yet.
func (t *Table) PinWriters(c request.Caller, n *inode.Node) {
	var unheld []*Handle
	t.lock.Do(func() {
		if f := t.fileOf(n); f != nil {
			unheld = slices.DeleteFunc(slices.Clone(f.writers), func(h *Handle) bool { return h.held || h.origin == nil })
		}
	})
	for _, h := range unheld {
		if !t.hold(c, h, h.origin) {
			continue
		}
		t.lock.Do(func() {
			h.held = true
			if !t.handles.has(h) { // It was closed meanwhile.
				t.lock.After(func() { t.keeper.Drop(h.key()) })
			}
		})
	}
}
