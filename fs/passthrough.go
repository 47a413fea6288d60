package fs

import (
	"golang.org/x/sys/unix"

	"stagefs/cache"
)

// passthroughFrom is the least size of a copy that the cache gives out whole.
const passthroughFrom = 4 << 20

// backing is the copy that the kernel reads in place of an open file. All its handles share it,
// because the kernel refuses an inode that is open both ways.
type backing struct {
	id       int32  // the kernel's, or zero
	file     uint64 // the copy's inode number
	deciding bool   // the first handle is finding out whether there will be one
	outdated bool   // it is no longer this version's, or not sound, so new readers need another node
}

func (b backing) inUse() bool { return b.id != 0 || b.deciding }

// passthrough lets the kernel read whole copies without us. Such a handle is a snapshot for good, so
// only a mount whose files never change has it.
type passthrough struct {
	*core
	files *openFiles

	enabled bool
}

// concernsLocked reports whether opening a node may involve the cache's disk.
func (p *passthrough) concernsLocked(n *node) bool {
	return p.enabled && n.Attr().Size >= passthroughFrom || n.Open != nil && n.Open.backing.inUse()
}

// beginDecisionLocked reports whether a node's new handle is to call decide. Other opens wait for that.
func (p *passthrough) beginDecisionLocked(n *node) bool {
	f := n.Open
	whole := f.content != nil && f.content.Complete()
	f.backing.deciding = p.concernsLocked(n) && f.handles == 1 && whole
	return f.backing.deciding
}

// decide gives the kernel a node's copy if it can, and then runs answerLocked in the same step.
func (p *passthrough) decide(n *node, answerLocked func()) {
	var content *cache.Reader
	p.lock.Do(func() { content = n.Open.content })
	var decided backing
	var refusal error
	if content != nil {
		content.Whole(func(fd int) bool {
			decided.file = inodeOf(fd)
			decided.id, refusal = p.device.OpenBacking(fd)
			return refusal == nil
		})
	}
	if refusal != nil {
		p.log.Info("passthrough is off, so cached files are read through the server", "cause", refusal)
	}
	p.lock.Do(func() {
		p.enabled = p.enabled && refusal == nil
		p.lock.Wake()
		if n.Open == nil { // The mount has ended.
			return
		}
		decided.outdated = decided.id != 0 && n.Open.backing.outdated
		n.Open.backing = decided
		answerLocked()
	})
}

// checkBacking finds out whether a node's passthrough copy, if it has one, is still sound.
func (p *passthrough) checkBacking(n *node) {
	var f *openFile
	var content *cache.Reader
	var file uint64
	p.lock.Do(func() {
		if n.Open != nil && n.Open.backing.id != 0 {
			f, content, file = n.Open, p.files.contentLocked(n), n.Open.backing.file
		}
	})
	if f == nil {
		return
	}
	if content == nil || !content.Whole(func(fd int) bool { return inodeOf(fd) == file }) {
		p.lock.Do(func() { f.backing.outdated = true })
	}
}

func inodeOf(fd int) uint64 {
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st)
	return st.Ino
}
