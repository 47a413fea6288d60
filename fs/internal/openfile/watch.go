package openfile

import (
	"time"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// The kernel serves a mapping's pages without asking us, and a read's too while it trusts the
// attributes. That is right for a file at rest, but not for one that is being written. So while such
// a file is open, we look at it on the origin every moment, and drop its pages when they may be out of date.

// watchState is the watch on one open file.
type watchState struct {
	timer *time.Timer // nil while it is not watched
	pause time.Duration

	outdated bool // the file has changed elsewhere since the pages were dropped
	dropping bool // a look is dropping the pages, which reads must not trust until it has
	volatile bool // pages were filled while it was too young for its attributes to show a change
	mapped   bool // it is written through a mapping, which dropping pages would slow to a crawl
}

// pagesInDoubt reports whether the kernel's pages have to be dropped.
func (w *watchState) pagesInDoubt() bool { return w.dropping || w.outdated || w.volatile && !w.mapped }

func (t *Table) unwatch(f *file) {
	if f.watch.timer != nil {
		f.watch.timer.Stop()
		f.watch.timer = nil
		t.watched--
	}
}

// needsWatch reports whether a file's readers expect to see others' writes as they are made.
func (t *Table) needsWatch(f *file) bool {
	if !t.seesOthersWrites(f) {
		return false
	}
	beingWritten := len(f.writers) > 0 || f.state.isLive() || !t.nodes.Settled(f.node)
	return beingWritten || f.watch.volatile || t.locks.FlockedLocked(f.node.ID())
}

// watch starts to watch a file, if it needs that and is not watched yet.
func (t *Table) watch(f *file) {
	if f.watch.timer != nil || !t.needsWatch(f) {
		return
	}
	t.watched++
	f.watch.pause = firstWatchPause
	f.watch.timer = time.AfterFunc(f.watch.pause, func() { t.look(f) })
}

// look is one round of a watch.
func (t *Table) look(f *file) {
	n := f.node
	var open, writingNow bool
	t.lock.Do(func() {
		open = f.state != closed
		// A stat would make an NFS client write out our own data, and would only show our own change.
		writingNow = f.state.isWritten() && n.Is(inode.Changed) && t.nodes.Now()-n.AsOf() < origin.SettleWindow
	})
	if !open || t.waiter.Stopping() {
		return
	}
	current := t.origin.Down() == nil
	if current && !writingNow {
		current, _ = t.Recheck(request.As(f.as).WithStale(true), n)
	}
	var drop bool
	t.lock.Do(func() {
		// If the file is out of reach, the pages are the best that its readers can have.
		drop = current && f.watch.pagesInDoubt()
		f.watch.dropping = drop
		if current {
			f.watch.outdated = false
			f.watch.volatile = false
		}
	})
	if drop {
		t.DropPages(n, device.Fully)
	}
	t.lock.Do(func() {
		f.watch.dropping = false
		t.lookAgain(f, drop)
	})
}

func (t *Table) lookAgain(f *file, soon bool) {
	if f.state == closed {
		return
	}
	if !t.needsWatch(f) {
		t.unwatch(f)
		t.contentOf(f) // It has come to rest, so from now on its readers keep their version.
		return
	}
	f.watch.pause = min(2*f.watch.pause, lastWatchPause)
	if soon {
		f.watch.pause = firstWatchPause
	}
	f.watch.timer.Reset(max(f.watch.pause, time.Duration(t.watched)*watchPauseForEach))
}
