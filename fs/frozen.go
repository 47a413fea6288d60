package fs

import (
	"time"

	"stagefs/internal/origin"
)

// A frozen mount is told of no open or close, so a file counts as open while it is being read.
const (
	restAfter  = time.Second      // its origin descriptor is dropped
	closeAfter = 30 * time.Second // its entry may be evicted
)

// openUnasked does for a READ what OPEN would have done.
func (m *Mount) openUnasked(r request) (err error) {
	n, start := r.node, m.now()
	var open bool
	m.locked(func() {
		if open = n.file != nil; open {
			n.file.handles++
		}
	})
	if open {
		return nil
	}
	opened, err := m.validate(r.caller, n)
	var allowed bool
	m.locked(func() { allowed = n.reader.admits(r.uid) })
	if missing(err) && !allowed {
		m.locked(func() { m.outdate(n) })
		return origin.ErrChanged
	} else if err != nil && !missing(err) {
		return err
	}
	m.locked(func() {
		// Any change shows when something has to be fetched. Until then the copy is as good as before.
		if opened.File != nil && !m.learnAtOpen(r.caller, n, opened.Attr, start) && !n.reader.admits(r.uid) && !n.attr.SameFile(opened.Attr) {
			m.outdate(n)
			err = origin.ErrChanged
		} else {
			err = nil
			m.openFile(n, r.As).handles++
			m.unopened[n] = struct{}{}
			m.counts.opens.Add(1)
		}
		m.offerSource(n, opened)
	})
	return err
}

// closeUnasked ends a READ, and the open too if the file has been read through.
func (m *Mount) closeUnasked(n *node, off, size int64) {
	m.locked(func() {
		f := n.file
		if f == nil {
			return
		}
		f.handles, f.lastRead, f.bytesRead = f.handles-1, m.now(), f.bytesRead+size
		if f.handles == 0 && f.bytesRead >= n.attr.Size && (off+size >= n.attr.Size || n.attr.Size <= smallSize) {
			m.closeFile(n)
		}
	})
}

func (m *Mount) closeIdle() {
	for n := range m.unopened {
		switch f, idle := n.file, m.now()-n.file.lastRead; {
		case f.handles > 0:
		case idle > closeAfter || idle > restAfter && n.attr.Size <= smallSize:
			m.closeFile(n)
		case idle > restAfter && f.source != nil && !f.secured:
			m.after(f.source.Rest)
		}
	}
}
