package fs

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// assurance is how far writes are to be pushed.
type assurance int

const (
	flushOnly assurance = iota // as far as close would
	syncData
	syncAll
)

// confirmation is one flush or sync of a handle. The origin reports an error only once, so a second
// close of a shared descriptor waits for it and takes its result.
type confirmation struct{ err error }

// confirm asks the origin for the errors that it has kept back from a writer.
func (all *openFiles) confirm(c caller, h *handle, level assurance) error {
	var earlier *confirmation
	mine := &confirmation{}
	var unflushed, inherited, unsynced bool
	var reached int64
	var changedAt inode.Instant
	err := all.await(c, func() bool {
		if h.confirming != nil {
			earlier = h.confirming
			return false
		}
		if earlier != nil && !errors.Is(earlier.err, syscall.EINTR) {
			mine.err = earlier.err
		}
		unflushed, inherited, reached = h.unflushed, h.inherited, h.reached
		h.unflushed = false
		h.confirming = mine
		unsynced, changedAt = h.node.Is(inode.Unsynced), h.node.AsOf()
		return true
	})
	if err != nil {
		return err
	}
	switch {
	case level == flushOnly && !unflushed:
	case level == flushOnly && !inherited:
		err = h.origin.Flush(c.Caller)
	case unsynced:
		err = h.origin.SyncWrites(c.Caller, level != syncAll)
	default:
		err = h.origin.Sync(c.Caller, level != syncAll)
	}
	if err == nil && inherited && reached > 0 {
		err = all.checkLength(c, h, reached)
	}
	all.lock.Do(func() {
		mine.err = cmp.Or(err, mine.err)
		h.confirming = nil
		all.lock.Wake()
		if writtenMeanwhile := h.node.AsOf() != changedAt; err == nil && level != flushOnly && !writtenMeanwhile {
			all.nodes.Clear(h.node, inode.Unsynced)
		}
		if errors.Is(err, syscall.EINTR) {
			h.unflushed = true
			return
		}
		h.inherited = false
		if reached > 0 && h.reached == reached {
			all.handles.update(h, func() { h.reached = 0 })
		}
	})
	return mine.err
}

// checkLength is for a handle of an earlier server, whose dying close may have got the only report
// of an error. NFS tells fsync again; elsewhere it shows as a file that is too short.
func (all *openFiles) checkLength(c caller, h *handle, reached int64) error {
	attr, err := all.origin.Stat(c.Caller, origin.Target{File: h.origin})
	all.lock.Do(func() { reached = min(reached, h.reached) })
	if err == nil && attr.Size < reached {
		return fmt.Errorf("the origin has %d of the %d bytes written: %w", attr.Size, reached, syscall.EIO)
	}
	return err
}
