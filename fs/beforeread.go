package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/reread"
	"stagefs/internal/origin"
)

// With AUTO_INVAL_DATA the kernel asks for an open file's attributes before a read, unless it still
// trusts them, and drops the file's pages if the size or the mtime has moved. So a read is as fresh
// as on the origin's own client, on any kernel.

// A program streams a file if that many reads have each come within that time of the one before.
// Asking the origin for each would make a cached file no quicker than the origin's.
const (
	streamAfter = 32
	streamGap   = 5 * time.Millisecond
)

// readChecks is what the looks before an open file's reads have found.
type readChecks struct {
	run     int           // how many have come in quick succession
	began   inode.Instant // when the first of those came
	nextDue inode.Instant // when the last answer ran out
	nudge   uint32        // what was last added to the mtime, in nanoseconds
}

// edit is a change in place, made elsewhere, that an open file's readers could not follow. They
// keep their version, as far as that is cached, until one of them reads the file again.
type edit struct {
	attr    origin.Attr // the file as it was last seen
	asOf    inode.Instant
	readers reread.Detector
}

// changesData is false for a file that has only been removed or replaced.
func (e *edit) changesData(old origin.Attr) bool {
	return e.attr.Nlink > 0 || e.attr.Size != old.Size || e.attr.Mtime != old.Mtime
}

// editOfLocked returns the edit that a node's readers have yet to get, or nil.
func editOfLocked(n *node) *edit {
	if f := n.Open; f != nil && f.edit != nil && f.edit.changesData(n.Attr()) {
		return f.edit
	}
	return nil
}

// beforeRead answers the GETATTR that comes before a read or a seek to the end.
func (a *attributes) beforeRead(r request, in *fuse.GetAttrIn, out *fuse.AttrOut) error {
	n := r.node
	var cached bool
	a.lock.Do(func() {
		if h := a.files.handles.byID[in.Fh()]; h != nil {
			r.As = h.as
			cached = n.Open.content != nil
		}
	})
	// A copy needs no origin, so an error is left to the read that does.
	if err := a.versions.refresh(r.caller, n); err != nil && (!cached || errors.Is(err, syscall.EINTR)) {
		return err
	}
	a.lock.Do(func() {
		timeout := a.fillAttrLocked(n, &out.Attr)
		f, edited := n.Open, editOfLocked(n)
		switch {
		case f == nil:
		case edited != nil:
			// The kernel ends a read at this size without asking us, and we do not know yet which version it is for.
			out.Size = uint64(max(n.Attr().Size, edited.attr.Size))
			edited.readers.AboutToRead(in.Pid)
			f.checks.dropPages(&out.Attr)
		case f.watch.pagesInDoubt() && a.versions.needsWatchLocked(n) && a.origin.Down() == nil:
			f.checks.dropPages(&out.Attr)
			timeout = 0
		case timeout == 0 && len(f.writers) == 0 && !a.versions.needsWatchLocked(n):
			timeout = f.checks.trustAtRest(a.nodes.Now())
		}
		a.versions.showSizeLocked(n, int64(out.Size))
		out.SetTimeout(timeout)
	})
	return nil
}

// dropPages gives a reply an mtime that the kernel has not seen, since the real one may be too coarse
// to show a change. The reply must have no timeout, so that no stat gives that mtime. A notification
// would do as well, but the kernel would then ignore the reply's size.
func (c *readChecks) dropPages(out *fuse.Attr) {
	c.nudge = c.nudge%(1e9-1) + 1
	out.Mtimensec = (out.Mtimensec + c.nudge) % 1e9
}

// trustAtRest is how long the kernel may read a file that nobody is writing without asking again.
// That grows with the stream, so a short one ends as fresh as any other read.
func (c *readChecks) trustAtRest(now inode.Instant) (timeout time.Duration) {
	if now-c.nextDue > streamGap {
		c.run = 0
		c.began = now
	}
	c.run++
	if c.run > streamAfter {
		timeout = min(now-c.began, lastWatchPause)
	}
	c.nextDue = now + timeout
	return timeout
}

// noteReadLocked moves an edited file's readers on to the new version, if this READ reads it again.
func (v *versions) noteReadLocked(n *node, in *fuse.ReadIn) {
	edited := editOfLocked(n)
	if edited == nil {
		return
	}
	readsAgain := edited.readers.ReadsAgain(in.Pid, in.Fh, int64(in.Offset), v.nodes.Now())
	// Among several threads, one that starts over may go unnoticed. It must not get an error for that.
	wouldFail := in.Offset == 0 && crossesOldEndLocked(n, int64(in.Size))
	if readsAgain || wouldFail {
		v.nodes.SetVersion(n, edited.attr, edited.asOf)
		v.watchLocked(n)
	}
}

// crossesOldEndLocked reports whether a READ up to end cannot get the old version of a file that an
// edit has made longer. The kernel has the new size, and could fill the gap with zeros.
func crossesOldEndLocked(n *node, end int64) bool {
	edited := editOfLocked(n)
	return edited != nil && min(end, edited.attr.Size) > n.Attr().Size
}
