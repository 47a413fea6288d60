package fs

import (
	"errors"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/cache"
	"stagefs/internal/origin"
)

const (
	page = 4096
	// nameCost is the room that making a file or directory must find.
	nameCost = page
)

// scratchCost is what a file takes of the promise. The blocks that map a file, and the root's
// first, are left out, so that the whole size is there for data.
func (m *Mount) scratchCost(n *node, attr origin.Attr) int64 {
	taken, size := attr.Blocks*512, (attr.Size+page-1)/page*page
	switch {
	case n == m.root:
		return max(0, taken-page)
	case taken-size <= size/256+2*page:
		return min(taken, size)
	}
	return taken
}

// chargeScratch books a change in a node's attributes.
func (m *Mount) chargeScratch(n *node, attr origin.Attr) {
	if m.config.Scratch != nil {
		used := m.config.Scratch.Add(m.scratchCost(n, attr) - m.scratchCost(n, n.attr))
		m.counts.scratchPeak.Store(max(m.counts.scratchPeak.Load(), used))
	}
}

// freeScratch books that a node's blocks are free, if it has neither name nor handle.
func (m *Mount) freeScratch(n *node) {
	if m.config.Scratch != nil && n.is(unlinked) && n.file == nil {
		m.chargeScratch(n, origin.Attr{})
		n.attr.Blocks = 0
		m.recordNode(n)
		m.balanceScratch()
	}
}

func (m *Mount) balanceScratch() {
	if m.config.Scratch != nil {
		m.after(m.config.Scratch.Balance)
	}
}

// spend runs work, which on a scratch mount must fit in what is left of the promise.
func (m *Mount) spend(bytes int64, work func() error) error {
	scratch := m.config.Scratch
	if scratch == nil {
		return work()
	}
	err := scratch.Spend(bytes, work)
	if errors.Is(err, cache.ErrScratchFull) {
		m.Settle(time.Second) // A removed file may have been closed just now.
		err = scratch.Spend(bytes, work)
	}
	if errors.Is(err, cache.ErrScratchFull) {
		m.counts.scratchRefusals.Add(1)
		m.config.Log.Warn("the scratch is full; ask for more with --scratch", "size", scratch.Size())
	}
	return err
}

// grow is spend for work that fills a range of a file.
func (m *Mount) grow(c caller, h *handle, off, size int64, work func() error) error {
	if m.config.Scratch == nil {
		return work()
	}
	n := h.node
	var attr origin.Attr
	m.locked(func() { attr = n.attr })
	end := (off + size + page - 1) / page * page
	// It needs no more than the range, nor than the file lacks of having no holes.
	need := max(0, min(end-off/page*page, max(end, attr.Size)-m.scratchCost(n, attr)))
	if size == 0 {
		need = 0
	}
	return m.spend(need, func() error {
		err := work()
		if now, statErr := m.origin.Stat(c.Caller, origin.Target{File: h.origin}); statErr == nil {
			m.locked(func() { m.accept(n, now, m.now()) })
		}
		return err
	})
}

// showScratch makes df show the promise instead of the disk.
func (m *Mount) showScratch(out *fuse.StatfsOut) {
	if scratch := m.config.Scratch; scratch != nil {
		free := uint64(max(0, scratch.Size()-scratch.Used())) / page
		out.Bsize, out.Frsize, out.Blocks, out.Bfree, out.Bavail = page, page, uint64(scratch.Size())/page, free, free
	}
}
