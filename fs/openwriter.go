package fs

import (
	"errors"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/atomicsave"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// writerOpens opens and creates files for writing.
type writerOpens struct {
	*core
	files      *openFiles
	versions   *versions
	attributes *attributes
	retries    *retries
	saver      *saver
	neighbours *neighbours
	closes     *pendingCloses
	inFlight   *inFlight
}

// open opens an existing file for writing, or to truncate it.
func (w *writerOpens) open(r request, flags uint32, out *fuse.OpenOut) error {
	if w.files.reopen(r, out) != nil {
		return nil
	}
	n, truncating := r.node, flags&unix.O_TRUNC != 0
	lastTry := w.retries.isLastTry(r)
	var atomic, inUse bool
	w.lock.Do(func() {
		atomic = w.saver.patterns.Match(n.Dentry().Name) && !n.Is(inode.Removed)
		inUse = w.isInUseLocked(n)
	})
	if atomic && inUse && truncating {
		w.closes.await(endPatience) // The last writer or lock may only be waiting for its RELEASE.
	}
	return w.withNameLock(r.caller, n, func() (err error) {
		switch {
		case !atomic:
		case !truncating || w.saver.wasTakenOver(r.caller, n):
			err = w.shareFile(r.caller, n)
		case !lastTry:
			err = w.leaveLeftOvers(r)
		}
		if err != nil {
			return err
		}
		return w.openWithNameLock(r, flags, lastTry, out)
	})
}

func (w *writerOpens) isInUseLocked(n *node) bool {
	return n.Open != nil && len(n.Open.writers) > 0 || w.files.locks.AnyLocked(n.ID())
}

// shareFile ends any save of a file that is about to get a writer which cannot join that save.
func (w *writerOpens) shareFile(c caller, n *node) error {
	var at dentry
	var inUse bool
	w.lock.Do(func() { at, inUse = n.Dentry(), w.isInUseLocked(n) })
	if !inUse {
		w.saver.publishForeign(c, at)
		return nil
	}
	// If that save fails, this open gets the old file.
	if err := w.saver.publish(c, n); errors.Is(err, syscall.EINTR) {
		return err
	}
	return nil
}

// leaveLeftOvers has a save begin on a new node if its file's only writers are left over from the last
// save, as a worker's are that was forked during it. They keep the file that they have.
func (w *writerOpens) leaveLeftOvers(r request) (err error) {
	n := r.node
	w.lock.Do(func() {
		if !w.isInUseLocked(n) || w.files.locks.AnyLocked(n.ID()) || n.Attr().Nlink > 1 {
			return
		}
		if !slices.ContainsFunc(n.Open.writers, func(h *handle) bool { return !h.leftOver }) {
			err = w.retries.refuseLocked(r)
		}
	})
	if err != nil {
		w.files.pinSource(r.caller, n)
	}
	return err
}

// writerTarget is what a writer is to open on the origin.
type writerTarget struct {
	at      dentry
	removed *origin.File // set if the file has no name, and is being opened through /proc
	newSave bool
}

func (w *writerOpens) targetLocked(h *handle) writerTarget {
	n := h.node
	target := writerTarget{at: n.Dentry()}
	switch save := pendingSaveLocked(n); {
	case n.Is(inode.Removed):
		target.removed = n.Open.descriptorLocked()
	case save != nil:
		target.at.Name = save.TempName
	default:
		target.newSave = w.saver.starts(target.at.Name, h.flags)
	}
	return target
}

func (w *writerOpens) openWithNameLock(r request, flags uint32, lastTry bool, out *fuse.OpenOut) (err error) {
	n := r.node
	h := &handle{id: r.id, node: n, flags: flags, as: r.As}
	var target writerTarget
	w.lock.Do(func() {
		if !n.Is(inode.Named) && !lastTry {
			err = w.retries.refuseLocked(r)
		}
		if err == nil {
			target = w.targetLocked(h)
			w.files.addHandleLocked(h)
		}
	})
	if err != nil {
		return err
	}
	asOf := w.nodes.Now()
	opened, save, err := w.openTarget(r, target, flags)
	if err == nil {
		w.giveToKeeper(r.caller, h, opened)
	}
	w.lock.Do(func() {
		// An idle node can stand for a file that has taken its name, but not one that others have open.
		replaced := err == nil && save == nil && !n.Attr().SameFile(opened.Attr)
		if replaced && (n.Open.handles > 1 || !opened.Attr.IsRegular()) {
			h.origin = opened.File
			err = origin.ErrChanged
		}
		if err == nil {
			if flags&unix.O_TRUNC != 0 {
				asOf = w.nodes.Now()
			}
			w.startWritingLocked(h, opened, asOf, save, out)
			return
		}
		w.files.closeHandleLocked(h)
		if origin.Missing(err) && !lastTry {
			err = w.retries.refuseLocked(r)
		} else if origin.Missing(err) && opened.File == nil {
			err = syscall.ENOENT
		}
	})
	if save != nil {
		w.files.sourceFromWriter(r.caller, n)
	}
	return err
}

func (w *writerOpens) openTarget(r request, target writerTarget, flags uint32) (opened origin.Opened, save *atomicsave.Save, err error) {
	if target.removed != nil {
		opened, err = w.origin.Open(r.Caller, origin.Target{File: target.removed}, int(flags), origin.Mode{})
		return opened, nil, err
	}
	if target.newSave {
		opened, save, err = w.saver.beginReplacing(r, target.at, flags)
		if save != nil || err != nil {
			return opened, save, err
		}
	}
	opened, err = w.paths.open(r.caller, target.at, int(flags&^(unix.O_CREAT|unix.O_EXCL)), origin.Mode{})
	return opened, nil, err
}

// giveToKeeper has the keeper hold a new writer's descriptor, before the journal says that there is one.
// A scratch's writers do without until something would keep a later server from opening their file.
func (w *writerOpens) giveToKeeper(c caller, h *handle, opened origin.Opened) {
	canReopen := opened.Attr.Nlink > 0 && opened.Attr.Mode&0o600 == 0o600
	if h.writes() && (w.policy.ReportsErrorsLate() || !canReopen || h.flags&unix.O_APPEND != 0) {
		held := w.files.hold(c, h, opened.File)
		w.lock.Do(func() { h.held = held })
	}
}

// startWritingLocked gives a handle its file on the origin, and the node that file's attributes.
func (w *writerOpens) startWritingLocked(h *handle, opened origin.Opened, asOf inode.Instant, save *atomicsave.Save, out *fuse.OpenOut) {
	n, f := h.node, h.node.Open
	if !n.Attr().SameFile(opened.Attr) {
		w.files.closeSourceLocked(n)
	}
	if asOf >= n.AsOf() && !n.Attr().SameVersion(opened.Attr) {
		w.nodes.SetVersion(n, opened.Attr, asOf)
		w.dropAttrLocked(n)
	}
	if save != nil {
		w.files.saves.begin(n, save)
	}
	if h.writes() {
		opened.File.SetLocator(w.paths.locator(n))
		h.origin = opened.File
	} else {
		w.files.offerSourceLocked(n, opened)
	}
	if emptied := h.flags&(unix.O_TRUNC|unix.O_CREAT) != 0 && opened.Attr.Size == 0; emptied {
		f.written = h.writes()
		w.files.DataChanged(n, false)
		w.files.truncatedLocked(n, 0)
		w.neighbours.fileChangedLocked(n)
	}
	h.direct = w.versions.bypassesPagesLocked(h)
	w.files.handles.publish(h)
	w.files.fillOpenLocked(h, out)
	w.versions.watchLocked(n)
}

// truncatedLocked books that a file has been given that size through the mount.
func (all *openFiles) truncatedLocked(n *node, size int64) {
	all.space.shrunkLocked()
	if size == 0 { // Whatever went wrong with its old content no longer matters.
		all.nodes.Clear(n, inode.WriteFailed|inode.PagesLost)
	}
	if size == 0 && (n.Open == nil || n.Open.save == nil) {
		all.counts.clearLossLocked(n.Dentry())
	}
	if n.Open == nil {
		return
	}
	n.Open.pages.shownSize = size
	all.saves.update(n, func(save *atomicsave.Save) { save.Resized(size) })
	for _, h := range n.Open.writers {
		if h.reached > size {
			all.handles.update(h, func() { h.reached = size })
		}
	}
}
