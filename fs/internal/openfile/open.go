package openfile

import (
	"cmp"
	"syscall"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// Validate checks a file's version and a caller's right to read it. It returns no descriptor if it
// had no need to open the file on the origin.
type Validate func(c request.Caller, n *inode.Node) (origin.Opened, error)

// validation is what a reader's open has found out on the origin.
type validation struct {
	origin.Opened       // without a File if the copy was trusted, or the name is missing
	err           error // nil, or that the name is missing
	start         inode.Instant
	lastTry       bool
}

// Reopen answers a repeated request whose handle an earlier server has made. Any other gets nil.
func (t *Table) Reopen(r request.Request) (h *Handle, reply Reply) {
	if !r.Repeat {
		return nil, reply
	}
	t.lock.Do(func() {
		h = t.handles.byID[r.ID]
		if h != nil {
			reply = t.reply(h)
		}
	})
	return h, reply
}

// OpenReader opens a request's file for reading.
func (t *Table) OpenReader(r request.Request, flags uint32, validate Validate) (reply Reply, err error) {
	n := r.Node
	found := validation{lastTry: t.retries.IsLastTry(r)}
	t.loadCopy(n)
	defer t.takeTurn(r.Caller, n)()
	for range maxValidations {
		found.start = t.nodes.Now()
		found.Opened, found.err = validate(r.Caller, n)
		if !t.lostToRename(n, found) {
			break
		}
	}
	if found.err != nil && !origin.Missing(found.err) {
		return reply, found.err
	}
	t.checkBacking(n)

	h := NewHandle(r, flags)
	var mustChoose, removed bool
	waitErr := t.waiter.Await(r.Caller, func() bool {
		if t.readersWait(n) {
			return false
		}
		formerSize := n.Attr().Size
		err = t.admit(r, found)
		if err != nil {
			return true
		}
		t.addReader(r, h, found.Opened)
		t.showGrowthAtOpen(h.file, formerSize)
		found.File = nil
		removed = n.Is(inode.Removed)
		mustChoose = t.beginChoosing(h.file)
		if !mustChoose {
			reply = t.answerReader(h)
		}
		return true
	})
	if found.File != nil {
		t.lock.Do(func() { t.offerSource(n, found.Opened) })
	}
	if mustChoose {
		reply = t.choose(h)
	}
	if found.lastTry {
		t.SourceFromWriter(r.Caller, n)
	}
	if removed {
		t.PinSource(r.Caller, n)
	}
	return reply, cmp.Or(waitErr, err)
}

// maxValidations bounds the last try of an open whose name keeps being replaced through the mount.
const maxValidations = 8

// lostToRename reports whether a last try has found no file only because its node has just been
// replaced. The kernel will not ask again, so the node is made ready for another validation.
func (t *Table) lostToRename(n *inode.Node, found validation) (lost bool) {
	if found.lastTry && origin.Missing(found.err) {
		t.lock.Do(func() { lost = t.retries.ReviveLocked(n) })
	}
	return lost
}

// OpenQuicklyLocked is OpenReader for a file whose whole copy is trusted. For any other it is not done.
func (t *Table) OpenQuicklyLocked(r request.Request, flags uint32) (reply Reply, done bool) {
	n := r.Node
	if !n.Is(inode.Named) || n.Is(inode.NameLocked) || n.HasMark(wasLive) || t.retries.AnyLocked() {
		return reply, false
	}
	if t.mayHaveBacking(n) || !t.nodes.Fresh(n) || !t.HasCopyLocked(n, r.UID) {
		return reply, false
	}
	h := NewHandle(r, flags)
	t.addReader(r, h, origin.Opened{})
	return t.answerReader(h), true
}

func (t *Table) readersWait(n *inode.Node) bool {
	// A rename that is about to replace the file keeps it readable only for handles that it has seen.
	if n.Is(inode.NameLocked) && t.origin.Down() == nil {
		return true
	}
	f := t.fileOf(n)
	return f != nil && f.state == choosing
}

// takeTurn lets one of several readers open a large file first, so that the others find it filling.
func (t *Table) takeTurn(c request.Caller, n *inode.Node) (done func()) {
	var first bool
	_ = t.waiter.Await(c.WithStale(true), func() bool { // The open meets the same error.
		if _, taken := t.opening[n]; taken {
			return false
		}
		first = !n.Is(inode.Open) && n.Attr().Size > cache.ChunkSize && !t.HasCopyLocked(n, c.UID)
		if first {
			t.opening[n] = struct{}{}
		}
		return true
	})
	if !first {
		return func() {}
	}
	return func() {
		t.lock.Do(func() {
			delete(t.opening, n)
			t.lock.Wake()
		})
	}
}

func (t *Table) addReader(r request.Request, h *Handle, opened origin.Opened) {
	n := r.Node
	t.AddLocked(h, n)
	t.offerSource(n, opened)
	content := t.contentOf(h.file)
	if content != nil || n.Attr().Size == 0 {
		needsNoPrefetch := content == nil || content.Complete() || t.cachesOnlyWhileOpen(n)
		t.listener.OpenedLocked(r.Caller, n, opened.File != nil, needsNoPrefetch)
	}
}

func (t *Table) answerReader(h *Handle) Reply {
	reply := t.answer(h)
	if h.Node().HasMark(stalePages) { // Then the size that the kernel has may be another version's too.
		t.invalidate.AttrLocked(h.Node())
	}
	return reply
}

func (t *Table) answer(h *Handle) Reply {
	t.handles.publish(h)
	t.watch(h.file)
	return t.reply(h)
}

// admit decides whether a reader may have the request's node.
//
//	The node is the file's present version:      yes.
//	It is not, and the kernel will try again:    no, so that the name gets a new node.
//	It is open and readable already:             yes, as it is no older than this open.
//	The name has no file:                        ENOENT.
//	It has no other reader who could be misled:  yes, and it becomes the new version.
func (t *Table) admit(r request.Request, found validation) error {
	n := r.Node
	current := found.err == nil && !n.Is(inode.Removed)
	if found.File != nil {
		current = t.revalidateAtOpen(r.Caller, n, found.Attr, found.start)
	}
	f := t.fileOf(n)
	readable := f != nil && (f.descriptor() != nil || f.content != nil || f.state.isSnapshot())
	switch {
	case current && (f == nil || t.mayJoin(f)):
		return nil
	case !found.lastTry:
		return t.retries.RefuseLocked(r)
	case readable && (found.err == nil || n.ReadableBy(r.UID)):
		return nil
	case found.File == nil || !found.Attr.IsRegular():
		return syscall.ENOENT
	case f != nil && f.hasReadOnlyHandles():
		return origin.ErrChanged
	}
	t.nodes.Clear(n, inode.Removed)
	if f != nil {
		t.closeSource(f)
	}
	t.nodes.SetVersion(n, found.Attr, t.nodes.Now())
	return nil
}

// mayJoin reports whether a new reader can share a file with the handles that it has.
func (t *Table) mayJoin(f *file) bool {
	// Those who saw it change follow every change, but whoever opens it at rest is promised one version.
	atRest := t.nodes.Settled(f.node) && len(f.writers) == 0 && !t.locks.AnyLocked(f.node.ID())
	restsAfterChanges := f.state.isLive() && atRest
	return f.state != outdated && !restsAfterChanges
}

// revalidateAtOpen is the nodes' Revalidate for a file that the caller has opened for reading.
func (t *Table) revalidateAtOpen(c request.Caller, n *inode.Node, attr origin.Attr, start inode.Instant) bool {
	if !t.nodes.Revalidate(n, attr, start) || !n.Attr().SameFile(attr) {
		return false
	}
	// The node's newer news may be of another version, or even of another file with the same inode number.
	beingWritten := n.Is(inode.Changed) || len(t.WritersLocked(n)) > 0
	if !n.Attr().SameVersion(attr) && !beingWritten {
		return false
	}
	t.nodes.Permit(n, c.UID)
	return true
}

// A handle that changes its file is opened in steps, between which its save begins: [Table.AddLocked],
// [Table.GiveToKeeper], [Table.AttachLocked], perhaps [Table.EmptiedLocked], and [Table.AnswerWriterLocked].

// MayAttachLocked reports whether a handle's node can stand for the file that was opened for it. An
// idle node can stand for a file that has taken its name, but not one that others have open.
func (t *Table) MayAttachLocked(h *Handle, attr origin.Attr) bool {
	return h.Node().Attr().SameFile(attr) || h.file.handles == 1 && attr.IsRegular()
}

// AttachLocked gives a handle its file on the origin, and the node that file's attributes as of that instant.
func (t *Table) AttachLocked(h *Handle, opened origin.Opened, asOf inode.Instant) {
	n := h.Node()
	if !n.Attr().SameFile(opened.Attr) {
		t.closeSource(h.file)
	}
	if asOf >= n.AsOf() && !n.Attr().SameVersion(opened.Attr) {
		t.nodes.SetVersion(n, opened.Attr, asOf)
		t.invalidate.AttrLocked(n)
	}
	if h.file.handles == 1 {
		t.dropUnprovable(n)
	}
	if h.Writes() {
		opened.File.SetLocator(t.paths.Locator(n))
		h.origin = opened.File
	} else {
		t.offerSource(n, opened)
	}
}

// EmptiedLocked is for a handle whose open has truncated or created its file.
func (t *Table) EmptiedLocked(h *Handle) {
	t.dataChanged(h.Node(), false)
	if h.Writes() {
		t.apply(h.file, onWritten)
	}
	t.neighbours.FileChangedLocked(h.Node())
}

// AnswerWriterLocked ends the open of such a handle.
func (t *Table) AnswerWriterLocked(h *Handle) Reply {
	h.direct = t.bypassesPages(h)
	return t.answer(h)
}
