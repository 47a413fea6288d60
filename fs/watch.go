package fs

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/settle"
)

// The kernel serves a mapping's pages without asking us, and a read's too while it trusts the
// attributes. That is right for a file at rest, but not for one that is being written. So while such
// a file is open, we look at it on the origin every moment, and drop its pages when they may be out of date.

const (
	// The pause between two looks doubles from the first to the second while nothing changes.
	firstWatchPause = 50 * time.Millisecond
	lastWatchPause  = 250 * time.Millisecond
	// The pause is at least this for each watched file, which keeps a mount to 500 looks a second.
	pauseForEach = 2 * time.Millisecond
)

// watchState is the watch on one open file.
type watchState struct {
	timer *time.Timer // nil while it is not watched
	pause time.Duration

	outdated bool // the file has changed elsewhere since the pages were dropped
	volatile bool // pages were filled while it was too young for its attributes to show a change
	mapped   bool // it is written through a mapping, which dropping pages would slow to a crawl
}

// pagesInDoubt reports whether the kernel's pages have to be dropped.
func (w *watchState) pagesInDoubt() bool { return w.outdated || w.volatile && !w.mapped }

func (all *openFiles) unwatchLocked(f *openFile) {
	if f.watch.timer != nil {
		f.watch.timer.Stop()
		f.watch.timer = nil
		all.watched--
	}
}

// needsWatchLocked reports whether a node's readers expect to see others' writes.
func (v *versions) needsWatchLocked(n *node) bool {
	f := n.Open
	if f == nil || !v.policy.Shared() || f.save != nil || f.backing.inUse() || !f.hasReadersLocked() {
		return false
	}
	beingWritten := len(f.writers) > 0 || n.Is(inode.Live) || !v.nodes.Settled(n)
	return beingWritten || f.watch.volatile || v.files.locks.FlockedLocked(n.ID())
}

// watchLocked starts to watch a node, if it needs that and is not watched yet.
func (v *versions) watchLocked(n *node) {
	if !v.needsWatchLocked(n) || n.Open.watch.timer != nil {
		return
	}
	f := n.Open
	v.files.watched++
	f.watch.pause = firstWatchPause
	f.watch.timer = time.AfterFunc(f.watch.pause, func() { v.survive(func() { v.look(n, f) }) })
}

// look is one round of a watch.
func (v *versions) look(n *node, f *openFile) {
	var open, writingNow bool
	v.lock.Do(func() {
		open = n.Open == f
		// A stat would make an NFS client write out our own data, and would only show our own change.
		writingNow = f.written && n.Is(inode.Changed) && v.nodes.Now()-n.AsOf() < settle.Window
	})
	if !open || v.isStopping() {
		return
	}
	current := v.origin.Down() == nil
	if current && !writingNow {
		current, _ = v.recheck(callerAs(f.as).allowStale(true), n)
	}
	var drop bool
	v.lock.Do(func() {
		// If the file is out of reach, the pages are the best that its readers can have.
		drop = current && f.watch.pagesInDoubt()
		if current {
			f.watch.outdated = false
			f.watch.volatile = false
		}
	})
	if drop {
		v.kernel.Pages(n.ID(), invalidate.Fully)
	}
	v.lock.Do(func() { v.lookAgainLocked(n, f, drop) })
}

func (v *versions) lookAgainLocked(n *node, f *openFile, soon bool) {
	if n.Open != f {
		return
	}
	if !v.needsWatchLocked(n) {
		v.files.unwatchLocked(f)
		v.files.contentLocked(n) // It has come to rest, so from now on its readers keep their version.
		return
	}
	f.watch.pause = min(2*f.watch.pause, lastWatchPause)
	if soon {
		f.watch.pause = firstWatchPause
	}
	f.watch.timer.Reset(max(f.watch.pause, time.Duration(v.files.watched)*pauseForEach))
}

// bypassesPagesLocked reports whether a new handle is to use direct I/O.
func (v *versions) bypassesPagesLocked(h *handle) bool {
	f := h.node.Open
	switch {
	case !h.writes() || f.save != nil:
		return false
	case v.policy.Shared():
		// Each read has to reach us in any case, and this way it fetches no more than it asks for.
		return h.reads() && v.device.Has(fuse.CAP_DIRECT_IO_ALLOW_MMAP)
	}
	// A scratch's data is in the local disk's pages, and need not be copied into the mount's as well.
	return !h.reads() && f.handles == 1 && h.node.Attr().Size == 0
}
