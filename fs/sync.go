package fs

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/internal/origin"
)

// assurance is how far writes are to be pushed.
type assurance int

const (
	flushOnly assurance = iota // as far as close would
	syncData
	syncAll
)

func (h handler) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return h.serve(&in.InHeader, func(r request) (err error) {
		var writer *handle
		h.locked(func() {
			own := h.handles[in.Fh]
			if own == nil {
				return
			}
			f := own.node.file
			if f.save != nil && f.save.failure != 0 {
				err = f.save.failure
			}
			for _, other := range f.writers { // A reader's fsync is for what the writers wrote.
				if other.origin != nil && (writer == nil || other == own) {
					writer = other
				}
			}
		})
		if writer == nil || err != nil {
			return err
		}
		level := syncAll
		if in.FsyncFlags&1 != 0 {
			level = syncData
		}
		if err = h.confirm(r.caller, writer, level); err != nil {
			h.saveWrote(r.caller, r.node, err)
		}
		return err
	})
}

// confirm asks the origin for the errors that it has kept back from a writer.
func (m *Mount) confirm(c caller, h *handle, level assurance) (err error) {
	var unflushed, inherited bool
	var reached int64
	m.locked(func() { unflushed, inherited, reached, h.unflushed = h.unflushed, h.inherited, h.reached, false })
	switch {
	case level == flushOnly && !unflushed:
		return nil
	case level == flushOnly && !inherited:
		err = h.origin.Flush(c.Caller)
	default:
		err = h.origin.Sync(c.Caller, level != syncAll)
	}
	// Such an error comes once, and the close of a dying daemon may have got it. NFS tells
	// fsync again; elsewhere it shows as a file that is too short.
	if err == nil && inherited && reached > 0 {
		var attr origin.Attr
		attr, err = m.origin.Stat(c.Caller, origin.Target{File: h.origin})
		m.locked(func() { reached = min(reached, h.reached) })
		if err == nil && attr.Size < reached {
			err = fmt.Errorf("the origin has %d of the %d bytes written: %w", attr.Size, reached, syscall.EIO)
		}
	}
	m.locked(func() {
		if errors.Is(err, syscall.EINTR) {
			h.unflushed = true
		} else if h.inherited = false; h.reached == reached && reached > 0 && m.handles[h.id] == h {
			h.reached = 0
			m.recordHandle(h)
		}
	})
	return err
}

// shortened books that a file has been cut to that size through the mount.
func (m *Mount) shortened(n *node, size int64) {
	if n.file == nil {
		return
	}
	n.file.shown = size
	for _, h := range n.file.writers {
		if h.reached > size {
			h.reached = size
			m.recordHandle(h)
		}
	}
}
