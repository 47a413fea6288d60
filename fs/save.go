package fs

import (
	"errors"
	"slices"
	"syscall"

	"stagefs/fs/internal/process"
)

// save is an all-or-nothing write. Its node is the new file, which on the origin has a hidden
// name until it is published.
type save struct {
	sibling   string
	replaces  bool   // there is an old file
	exclusive bool   // it must not replace a file that has appeared since
	oldInode  uint64 // what the kernel goes on showing until it is asked for the attributes

	opener  process.Thread   // a process
	writers []process.Thread // the last few processes that wrote
	thread  process.Thread   // the last thread that did
	closed  bool             // since the last write, a process has closed all its descriptors
	suspect bool             // the last to do so was killed
	torn    bool             // a write has failed on its way to us
	failure syscall.Errno    // once set, the sibling is gone and the node has no name
}

const maxWriters = 64

func (n *node) pendingSave() *save {
	if n == nil || n.file == nil || n.file.save == nil || n.file.save.failure != 0 {
		return nil
	}
	return n.file.save
}

// saveWrote books a write to a node, in case that is a save.
func (m *Mount) saveWrote(c caller, n *node, err error) {
	var known bool
	var s *save
	var opener process.Thread
	m.locked(func() {
		if s = n.pendingSave(); s != nil {
			known, opener = s.thread == c.thread, s.opener
		}
	})
	switch {
	case s == nil:
		return
	case errors.Is(err, syscall.EINTR):
		m.failSave(c, n, syscall.EIO, "the writer was killed")
		return
	case err != nil:
		m.failSave(c, n, syscall.Errno(status(err)), causeOf(err))
		return
	case c.thread == 0: // A mapping is written back when its process dies, perhaps long after close.
		if _, signal := opener.Exit(); signal != 0 {
			m.failSave(c, n, syscall.EIO, killedBy(signal))
			return
		}
	}
	writer := process.Thread(0)
	if !known {
		writer = c.thread.Process()
	}
	m.locked(func() {
		if n.pendingSave() != s {
			return
		}
		if writer != 0 && !slices.Contains(s.writers, writer) {
			s.writers = append(s.writers[max(0, len(s.writers)+1-maxWriters):], writer)
		}
		s.thread, s.closed = c.thread, s.closed && c.thread == 0
		m.recordSave(n)
	})
}

var errTorn = errors.New("a write was lost when the daemon was killed")

// WriteLost keeps a save from being published, since its writer may close as if all were well.
func (h handler) WriteLost(id uint64) {
	h.locked(func() {
		if n := h.nodes.Get(id); n.pendingSave() != nil {
			n.file.save.torn = true
			h.recordSave(n)
		}
	})
}

// failIfKilled discards a save whose opener or writer is closing it by dying of a signal.
func (m *Mount) failIfKilled(c caller, n *node) bool {
	var s *save
	if m.locked(func() { s = n.pendingSave() }); s == nil {
		return false
	}
	_, signal := c.thread.Exit()
	if signal == 0 {
		return false
	}
	closer, fatal := c.thread.Process(), false
	m.locked(func() {
		// A child that only inherited the descriptor proves nothing, unless it turns out to be the last.
		if fatal = closer == s.opener || slices.Contains(s.writers, closer); !fatal && n.pendingSave() == s {
			s.suspect = !s.closed || s.suspect
			m.recordSave(n)
		}
	})
	if fatal {
		m.failSave(c, n, syscall.EIO, killedBy(signal))
	}
	return true
}

// saveFlushed publishes a save if its opener has written it and is closing its last descriptor.
func (m *Mount) saveFlushed(c caller, h *handle) (err error) {
	n := h.node
	var s *save
	var file process.File
	m.locked(func() {
		if s = n.file.save; s != nil && s.failure != 0 {
			err = s.failure
		} else if s != nil {
			file = process.File{
				Mount: m.config.Number, Name: n.name,
				Inode: m.inode(n.attr.Dev, n.attr.Ino), OldInode: s.oldInode, OldIsOpen: m.displacedWriter(n),
			}
		}
	})
	if s == nil || err != nil {
		return err
	}
	if exiting, _ := c.thread.Exit(); !exiting && c.thread.CanWrite(file) {
		return nil
	}
	closer := c.thread.Process()
	return m.holding(c, n, func() error {
		var last bool
		m.locked(func() {
			if n.pendingSave() == s {
				s.closed, s.suspect = true, false
				last = closer == s.opener && slices.Contains(s.writers, closer) && len(n.file.writers) == 1
				m.recordSave(n)
			}
		})
		if !last {
			return nil
		}
		return m.publish(c, n)
	})
}

// displacedWriter reports whether a file that had a node's name before it is still open for writing.
func (m *Mount) displacedWriter(n *node) bool {
	for _, h := range m.handles {
		if h.writes() && h.node != n && h.node.link == n.link {
			return true
		}
	}
	return false
}

// saveReleased publishes a save whose last writer has gone. The caller has claimed the node.
func (m *Mount) saveReleased(c caller, h *handle) {
	var last, suspect bool
	m.locked(func() {
		if s := h.node.pendingSave(); s != nil {
			last, suspect = len(h.node.file.writers) == 1, s.suspect
		}
	})
	if last && suspect {
		m.discard(c, h.node, syscall.EIO, "the last process that had it open was killed")
	} else if last {
		_ = m.publish(c, h.node) // It has told the log.
	}
}
