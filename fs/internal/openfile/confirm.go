package openfile

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// Assurance is how far writes are to be pushed.
type Assurance int

const (
	// FlushOnly goes as far as close would.
	FlushOnly Assurance = iota
	// SyncData is fdatasync.
	SyncData
	// SyncAll is fsync.
	SyncAll
)

// confirmation is one flush or sync of a handle. The origin reports an error only once, so a second
// close of a shared descriptor waits for it and takes its result.
type confirmation struct{ err error }

// Confirm asks the origin for the errors that it has kept back from a writer.
func (t *Table) Confirm(c request.Caller, h *Handle, level Assurance) error {
	var earlier *confirmation
	mine := &confirmation{}
	var unflushed, inherited, hasWrites bool
	var reached int64
	var changedAt inode.Instant
	err := t.waiter.Await(c, func() bool {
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
		hasWrites, changedAt = h.Node().HasMark(unsynced), h.Node().AsOf()
		return true
	})
	if err != nil {
		return err
	}
	switch {
	case level == FlushOnly && !unflushed:
	case level == FlushOnly && !inherited:
		err = h.origin.Flush(c.Origin())
	case hasWrites:
		err = h.origin.SyncWrites(c.Origin(), level != SyncAll)
	default:
		err = h.origin.Sync(c.Origin(), level != SyncAll)
	}
	if err == nil && inherited && reached > 0 {
		err = t.checkLength(c, h, reached)
	}
	t.lock.Do(func() {
		mine.err = cmp.Or(err, mine.err)
		h.confirming = nil
		t.lock.Wake()
		if writtenMeanwhile := h.Node().AsOf() != changedAt; err == nil && level != FlushOnly && !writtenMeanwhile {
			t.nodes.Unmark(h.Node(), unsynced)
		}
		if errors.Is(err, syscall.EINTR) {
			h.unflushed = true
			return
		}
		h.inherited = false
		if reached > 0 && h.reached == reached {
			t.handles.update(h, func() { h.reached = 0 })
		}
	})
	return mine.err
}

// checkLength is for a handle of an earlier server, whose dying close may have got the only report
// of an error. NFS tells fsync again; elsewhere it shows as a file that is too short.
func (t *Table) checkLength(c request.Caller, h *Handle, reached int64) error {
	attr, err := t.origin.Stat(c.Origin(), origin.Target{File: h.origin})
	t.lock.Do(func() { reached = min(reached, h.reached) })
	if err == nil && attr.Size < reached {
		return fmt.Errorf("the origin has %d of the %d bytes written: %w", attr.Size, reached, syscall.EIO)
	}
	return err
}
