package fs

import (
	"slices"
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/base/proc"
	"stagefs/internal/origin"
)

const (
	// restAfter is how long an implicitly open file keeps its origin descriptor without a read.
	restAfter = time.Second
	// closeAfter is how long a large one's copy is kept from eviction.
	closeAfter = 30 * time.Second
	// heldFor is how long a look at its readers' processes is trusted.
	heldFor = 5 * time.Second
	// maxReaders is how many of those are remembered.
	maxReaders = 16
)

// implicitOpens stands in for OPEN and RELEASE on a no-open mount. A file counts as open while it
// is being read, and for as long as a process that has read a part of it has it open or mapped:
// the rest must stay within reach even if the file is removed elsewhere.
type implicitOpens struct {
	*core
	files *openFiles
	opens *opens
	open  map[*node]*implicitOpen
}

type implicitOpen struct {
	lastRead   inode.Instant
	bytesRead  int64
	lastThread proc.Thread
	processes  []proc.Thread
	heldUntil  inode.Instant
}

// begin does for a request on a file what OPEN would have done. Unless it fails, end must follow.
func (all *implicitOpens) begin(r request) error {
	n := r.node
	var open bool
	all.lock.Do(func() {
		open = n.Open != nil
		if open {
			n.Open.handles++
		}
	})
	if open {
		return nil
	}
	all.files.loadCopy(n)
	start := all.nodes.Now()
	opened, err := all.opens.validate(r.caller, n)
	if err != nil && !origin.Missing(err) {
		return err
	}
	all.lock.Do(func() {
		defer all.files.offerSourceLocked(n, opened)
		gone := origin.Missing(err)
		if opened.File != nil && !all.opens.revalidateAtOpenLocked(r.caller, n, opened.Attr, start) {
			gone = !n.Attr().SameFile(opened.Attr)
			if untouched := n.Open == nil && !n.Is(inode.Served); untouched && !gone { // Nobody can be misled yet.
				all.nodes.SetVersion(n, opened.Attr, start)
				all.opens.revalidateAtOpenLocked(r.caller, n, opened.Attr, start)
				all.dropAttrLocked(n)
			}
		}
		// A change shows when something has to be fetched. Until then the copy is as good as before.
		if gone && !n.ReadableBy(r.uid) {
			all.invalidateLocked(n)
			err = origin.ErrChanged
			return
		}
		err = nil
		all.openLocked(r, opened.File != nil)
	})
	return err
}

// beginTrustedLocked is begin for a file that is not open, and whose copy is trusted. It reports
// whether the request is for one.
func (all *implicitOpens) beginTrustedLocked(r request) bool {
	trusted := r.node.Open == nil && all.files.trustsCopyLocked(r.node, r.uid)
	if trusted {
		all.openLocked(r, false)
	}
	return trusted
}

func (all *implicitOpens) openLocked(r request, askedOrigin bool) {
	n := r.node
	all.files.openLocked(n, r.As).handles++
	if all.open[n] == nil {
		all.open[n] = &implicitOpen{}
		all.counts.opens.Add(1)
		all.files.contentLocked(n)
		all.opens.observer.openedLocked(r.caller, n, askedOrigin)
	}
}

// end follows a request that has read that range. It closes a file that has been read through.
func (all *implicitOpens) end(r request, off, size int64) {
	n := r.node
	var newReader *implicitOpen
	all.lock.Do(func() {
		state := all.open[n]
		if state == nil {
			return
		}
		n.Open.handles--
		state.lastRead = all.nodes.Now()
		state.bytesRead += size
		fileSize := n.Attr().Size
		readThrough := state.bytesRead >= fileSize && (off+size >= fileSize || fileSize <= cache.ChunkSize)
		if readThrough && n.Open.handles == 0 {
			all.closeLocked(n)
		} else if state.lastThread != r.thread {
			state.lastThread = r.thread
			newReader = state
		}
	})
	if newReader == nil {
		return
	}
	process := r.thread.Process()
	all.lock.Do(func() {
		if known := newReader.processes; !slices.Contains(known, process) {
			newReader.processes = append(known[max(0, len(known)+1-maxReaders):], process)
		}
	})
}

func (all *implicitOpens) closeLocked(n *node) {
	delete(all.open, n)
	all.files.closeLocked(n)
}

func (all *implicitOpens) isIdleLocked(n *node, state *implicitOpen) bool {
	now := all.nodes.Now()
	return n.Open.handles == 0 && now-state.lastRead > restAfter && now > state.heldUntil
}

// closeIdle lets go of the files that nobody reads or holds any more.
func (all *implicitOpens) closeIdle() {
	holdings := map[proc.Thread]proc.Holdings{}
	all.lock.Do(func() {
		for n, state := range all.open {
			if all.isIdleLocked(n, state) {
				for _, process := range state.processes {
					holdings[process] = proc.Holdings{}
				}
			}
			all.lock.Pace()
		}
	})
	for process := range holdings {
		holdings[process] = process.Holdings()
	}
	all.lock.Do(func() {
		for n, state := range all.open {
			if all.isIdleLocked(n, state) {
				all.closeIfNotHeldLocked(n, state, holdings)
			}
			all.lock.Pace()
		}
	})
}

func (all *implicitOpens) closeIfNotHeldLocked(n *node, state *implicitOpen, holdings map[proc.Thread]proc.Holdings) {
	f := n.Open
	held := slices.ContainsFunc(state.processes, func(process proc.Thread) bool {
		holds, looked := holdings[process]
		return !looked || holds.MayInclude(n.Dentry().Name, all.inodeNumberLocked(n))
	})
	if held {
		state.heldUntil = all.nodes.Now() + heldFor
	}
	expired := all.nodes.Now()-state.lastRead > closeAfter || n.Attr().Size <= cache.ChunkSize
	needsOrigin := held && (f.content == nil || !f.content.Complete())
	switch {
	case expired && !held:
		all.closeLocked(n)
	case !needsOrigin && f.source != nil && !f.sourcePinned:
		all.lock.After(f.source.Rest)
	}
}
