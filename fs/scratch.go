package fs

import (
	"errors"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// scratchBlock is the unit in which a scratch is charged.
const scratchBlock = 4096

// scratchSpace keeps a scratch mount within the blocks and inodes that it was promised.
type scratchSpace struct {
	*core
	scratch *cache.Scratch
	closes  *pendingCloses
}

func roundUp(bytes int64) int64 { return (bytes + scratchBlock - 1) / scratchBlock * scratchBlock }

// costLocked is what a file with those attributes takes of the promise. A file's block map and the
// root directory's first block are not charged, so that the whole size is there for data.
func (s scratchSpace) costLocked(n *node, attr origin.Attr) int64 {
	taken, size := attr.Blocks*512, roundUp(attr.Size)
	excessIsBlockMap := taken-size <= size/256+2*scratchBlock // More than that has been preallocated.
	switch {
	case n.Is(inode.Freed):
		return 0
	case n == s.nodes.Root():
		return max(0, taken-scratchBlock)
	case excessIsBlockMap:
		return min(taken, size)
	}
	return taken
}

func (s scratchSpace) chargeLocked(n *node, attr origin.Attr) {
	if isNew := n.Attr().Mode == 0; isNew && !n.Is(inode.Freed) {
		s.scratch.AddFiles(1)
	}
	used := s.scratch.Add(s.costLocked(n, attr) - s.costLocked(n, n.Attr()))
	s.counts.scratchPeak.Store(max(s.counts.scratchPeak.Load(), used))
}

func (s scratchSpace) freeLocked(n *node) {
	if !n.Is(inode.Removed) || n.Open != nil || n.Is(inode.Freed) {
		return
	}
	s.scratch.Add(-s.costLocked(n, n.Attr()))
	s.scratch.AddFiles(-1)
	s.nodes.Set(n, inode.Freed)
	s.shrunkLocked()
}

func (s scratchSpace) shrunkLocked() { s.lock.After(s.scratch.Balance) }

func (s scratchSpace) forName(work func() error) error {
	return s.spend(scratchBlock, func() error { return s.scratch.SpendFile(work) })
}

func (s scratchSpace) forData(c caller, h *handle, off, size int64, work func() error) error {
	n := h.node
	var needed int64
	s.lock.Do(func() {
		// A write allocates at most the blocks of its range, and at most those that the file does not have yet.
		end := roundUp(off + size)
		inRange := end - off/scratchBlock*scratchBlock
		lacking := max(end, n.Attr().Size) - s.costLocked(n, n.Attr())
		if size > 0 {
			needed = max(0, min(inRange, lacking))
		}
	})
	return s.spend(needed, func() error {
		err := work()
		if now, statErr := s.origin.Stat(c.Caller, origin.Target{File: h.origin}); statErr == nil {
			s.lock.Do(func() { s.nodes.SetVersion(n, now, s.nodes.Now()) })
		}
		return err
	})
}

// spend runs work, which must fit in what is left of the promise.
func (s scratchSpace) spend(bytes int64, work func() error) error {
	err := s.scratch.Spend(bytes, work)
	if errors.Is(err, cache.ErrScratchFull) {
		s.closes.await(time.Second) // A removed file may have been closed just now.
		err = s.scratch.Spend(bytes, work)
	}
	if errors.Is(err, cache.ErrScratchFull) {
		s.counts.scratchRefusals.Add(1)
		s.log.Warn("the scratch is full; ask for more with --scratch", "size", s.scratch.Size())
	}
	return err
}

// describe shows the promise instead of the disk.
func (s scratchSpace) describe(out *fuse.StatfsOut) {
	out.Bsize = scratchBlock
	out.Frsize = scratchBlock
	out.Blocks = uint64(s.scratch.Size()) / scratchBlock
	out.Bfree = uint64(max(0, s.scratch.Size()-s.scratch.Used())) / scratchBlock
	out.Bavail = out.Bfree
	limit, used := s.scratch.Files()
	out.Files = uint64(limit)
	out.Ffree = uint64(max(0, limit-used))
}
