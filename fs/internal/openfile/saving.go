package openfile

import (
	"iter"
	"maps"
	"slices"
	"syscall"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// What a save needs of its file. The save itself, and its temporary name, are not this package's.

// WritersLocked returns a node's writers, those that are still being opened too. The caller must not keep the slice.
func (t *Table) WritersLocked(n *inode.Node) []*Handle {
	if f := t.fileOf(n); f != nil {
		return f.writers
	}
	return nil
}

// OpenedWritersLocked returns those of a node's writers that have their descriptor.
func (t *Table) OpenedWritersLocked(n *inode.Node) []*Handle {
	return slices.DeleteFunc(slices.Clone(t.WritersLocked(n)), func(h *Handle) bool { return h.origin == nil })
}

// AllWritersLocked yields the writers of every file.
func (t *Table) AllWritersLocked() iter.Seq[*Handle] { return maps.Keys(t.handles.writers) }

// BeginSaveLocked is for an open node that has just been given a temporary file.
func (t *Table) BeginSaveLocked(n *inode.Node) { t.enter(t.fileOf(n), saving) }

// EndSaveLocked is for a node whose save has been published or removed.
func (t *Table) EndSaveLocked(n *inode.Node) {
	f := t.fileOf(n)
	if f == nil {
		return
	}
	t.enter(f, written)
	if len(f.writers) == 0 {
		t.apply(f, onWritersGone)
	}
}

// DiscardLocked is for an open node whose save has been given up. Its handles get that error from now on.
func (t *Table) DiscardLocked(n *inode.Node, errno syscall.Errno) {
	f := t.fileOf(n)
	t.enter(f, discarded)
	f.failure = errno
	for _, h := range f.writers {
		t.handles.publish(h)
	}
}

// FailureLocked is the error of a node's discarded save, or nil.
func (t *Table) FailureLocked(n *inode.Node) error { return t.fileOf(n).failed() }

func (f *file) failed() error {
	if f == nil || f.state != discarded {
		return nil
	}
	return f.failure
}

// MarkLeftOverLocked is for a handle whose save a close has published, while some process may still have it.
func (t *Table) MarkLeftOverLocked(h *Handle) { t.handles.update(h, func() { h.leftOver = true }) }

// HoldWrites waits for the changes of a handle's file that are in progress, and keeps back later
// ones until resume, which follows an error too.
func (t *Table) HoldWrites(c request.Caller, h *Handle) (resume func(), err error) {
	f := h.file
	err = t.waiter.Await(c, func() bool {
		f.writesHeld = true
		return f.writing == 0
	})
	return func() {
		t.lock.Do(func() {
			f.writesHeld = false
			t.lock.Wake()
		})
	}, err
}

// MoveWriters makes a node stand for another file, which has those attributes and has been opened
// once for each writer. Their writes must be held. movedLocked runs in the step that tells the journal.
// While the keeper holds neither descriptor, a later server opens whichever file the journal names.
func (t *Table) MoveWriters(c request.Caller, writers []*Handle, to []origin.Opened, attr origin.Attr, movedLocked func()) {
	f := writers[0].file
	for i, h := range writers {
		t.keeper.Drop(h.key())
		h.origin.Become(to[i].File)
	}
	t.lock.Do(func() {
		t.closeSource(f)
		t.nodes.Altered(f.node, attr)
		movedLocked()
		t.invalidate.AttrLocked(f.node)
		for _, h := range writers {
			h.held = false
		}
	})
	t.PinWriters(c, f.node)
	t.SourceFromWriter(c, f.node)
}

// DropPages has the kernel read a file anew. It writes the dirty pages of a mapping first.
func (t *Table) DropPages(n *inode.Node, wait device.Wait) { t.kernel.PagesFrom(n.ID(), 0, wait) }
