package fs

import (
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// unseen is a file that the mount has opened on its own account.
type unseen struct {
	origin.Opened
	path    string // absolute
	node    *node  // nil if the table has newer news
	settled bool
}

// openUnseen opens a file that the kernel has not asked for, and enters it in the table.
func (m *Mount) openUnseen(c caller, at link) (file unseen, err error) {
	start := m.now()
	if file.Opened, err = m.openAt(c, at, unix.O_RDONLY, origin.Mode{}); err != nil {
		return file, err
	}
	m.locked(func() {
		path, ok := m.pathOf(at)
		known := at.child()
		if !ok || !file.Attr.IsRegular() || m.nodes.Get(at.parent.id) == nil ||
			known != nil && (known.is(claimed) || known.file != nil && !known.attr.SameVersion(file.Attr) || known.pendingSave() != nil) {
			return
		}
		// What the kernel knows is changed only through the kernel, which has to be told.
		if known != nil && known.lookups > 0 && !known.attr.SameVersion(file.Attr) {
			m.outdate(known)
		}
		n := m.place(at, file.Attr, start)
		if at.parent.dir.changedAt > start {
			n.flags |= expired
		}
		if n.attr.SameVersion(file.Attr) {
			n.reader = permitFor(c.uid)
			m.recordNode(n)
			file.path, file.node, file.settled = m.absolute(path), n, m.settled(n)
		}
	})
	return file, nil
}
