package openfile

import (
	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
)

// Passthrough lets the kernel read whole copies without us. Such a handle is a snapshot for good, so
// only a mount whose files never change has it.

// passthroughFrom is the least size of a copy that the cache gives out whole.
const passthroughFrom = 4 << 20

// Backings are the files that the kernel reads in place of the mount's.
type Backings interface {
	OpenBacking(fd int) (id int32, err error)
	CloseBacking(id int32)
}

// backing is the copy that the kernel reads in place of an open file.
type backing struct {
	id   int32  // the kernel's
	file uint64 // the copy's inode number
}

// MayPassThroughLocked reports whether the kernel is given whole copies.
func (t *Table) MayPassThroughLocked() bool { return t.mayPassThrough }

// mayHaveBacking reports whether opening a node may involve the cache's disk.
func (t *Table) mayHaveBacking(n *inode.Node) bool {
	if f := t.fileOf(n); f != nil && f.state.isSnapshot() {
		return true
	}
	return t.mayPassThrough && n.Attr().Size >= passthroughFrom
}

// beginChoosing reports whether a file's new handle is to call choose.
func (t *Table) beginChoosing(f *file) bool {
	if f.state != cached || f.handles > 1 || !t.mayHaveBacking(f.node) || !f.content.Complete() {
		return false
	}
	t.enter(f, choosing)
	return true
}

// choose gives the kernel a file's copy if it can, and answers the handle's open.
func (t *Table) choose(h *Handle) (reply Reply) {
	f := h.file
	var content *cache.Reader
	t.lock.Do(func() { content = f.content })
	var chosen backing
	var refusal error
	if content != nil {
		content.Whole(func(fd int) bool {
			chosen.file = inodeOf(fd)
			chosen.id, refusal = t.backings.OpenBacking(fd)
			return refusal == nil
		})
	}
	if refusal != nil {
		t.log.Info("passthrough is off, so cached files are read through the server", "cause", refusal)
	}
	t.lock.Do(func() {
		t.mayPassThrough = t.mayPassThrough && refusal == nil
		t.lock.Wake()
		if f.state == closed { // The mount has ended.
			return
		}
		f.backing = chosen
		switch changedMeanwhile := f.content != content; {
		case chosen.id != 0 && changedMeanwhile:
			t.enter(f, outdated)
		case chosen.id != 0:
			t.enter(f, passthrough)
		case f.content != nil:
			t.enter(f, cached)
		default:
			t.enter(f, young)
		}
		reply = t.answerReader(h)
	})
	return reply
}

// checkBacking finds out whether a node's passthrough copy, if it has one, is still sound.
func (t *Table) checkBacking(n *inode.Node) {
	var f *file
	var content *cache.Reader
	var copyInode uint64
	t.lock.Do(func() {
		if open := t.fileOf(n); open != nil && open.state == passthrough {
			f, content, copyInode = open, t.contentOf(open), open.backing.file
		}
	})
	if f == nil || content != nil && content.Whole(func(fd int) bool { return inodeOf(fd) == copyInode }) {
		return
	}
	t.lock.Do(func() { t.apply(f, onBackingLost) })
}

func inodeOf(fd int) uint64 {
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st)
	return st.Ino
}
