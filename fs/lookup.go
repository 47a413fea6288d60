package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/internal/origin"
)

// directoryTTL is the least time for which the kernel may trust the name of a directory.
const directoryTTL = time.Second

// place is a name in the directory with that id.
type place struct {
	parent uint64
	name   string
}

func (h handler) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return h.serve(in, func(r request) error {
		at := link{r.node, name}
		err := h.lookup(r.caller, at, func(n *node) { h.fillEntry(n, out) })
		if errors.Is(err, syscall.ENOENT) && h.config.TTL > 0 && h.rememberAbsent(at) {
			out.SetEntryTimeout(h.remaining(h.now()))
			return nil
		}
		return err
	})
}

// lookup finds the node at a name, and gives it to found with mu held.
func (m *Mount) lookup(c caller, at link, found func(*node)) error {
	if at.parent.dir == nil {
		return syscall.ENOTDIR
	}
	for {
		var known *node
		var done, saving, usable bool
		m.locked(func() {
			if known = at.child(); known == nil {
				return
			}
			if done = m.fresh(known); done {
				m.attach(known, at)
				found(known)
			}
			saving, usable = known.pendingSave() != nil, known.dir != nil || !known.is(changed)
		})
		if done {
			return nil
		}
		var attr origin.Attr
		var err error
		start := m.now()
		if saving {
			err = m.refresh(c, known)
		} else {
			err = m.at(c, at, func(path string) (err error) {
				attr, err = m.origin.Stat(c.impatient(usable).Caller, origin.Target{Path: path})
				return err
			})
		}
		stale := errors.Is(err, origin.ErrUnavailable)
		if err != nil && !stale && !missing(err) {
			return err
		}
		// While a call is changing this name, the origin and the table may disagree.
		waitErr := m.await(c.impatient(usable), func() bool {
			n := at.child()
			switch {
			case n != nil && n.is(claimed) && !stale && !saving && (err != nil || !n.attr.SameFile(attr)):
				return false
			case n != known && (n == nil || n.asOf < start) || n != nil && saving != (n.pendingSave() != nil):
			case n != nil && (stale || saving || n.asOf > start && err != nil):
				if done = stale || saving; done {
					found(n)
				}
				err = nil
			case err != nil:
				m.collect(m.detach(at))
				done = true
			default:
				found(m.place(at, attr, start))
				done = true
			}
			return true
		})
		if waitErr != nil && !errors.Is(waitErr, origin.ErrUnavailable) {
			return waitErr
		}
		if done {
			return err
		}
	}
}

// place returns the node for what the origin has at a name, making one if need be.
func (m *Mount) place(at link, attr origin.Attr, start instant) *node {
	n := at.child()
	if other := m.hardLinks[idOf(attr)]; other != nil && !attr.IsDir() && (n == nil || !n.attr.SameFile(attr)) {
		n = other
	}
	if n != nil && !m.learn(n, attr, start) {
		if n.attr.SameFile(attr) {
			m.retire(n)
		}
		n = nil
	}
	if n == nil {
		n = m.newNode(attr, start)
	}
	old := at.child()
	m.attach(n, at)
	m.collect(old)
	return n
}

// fillEntry gives the kernel a reference to a node.
func (m *Mount) fillEntry(n *node, out *fuse.EntryOut) {
	// At a TTL of zero the count rises with every use. It sticks at its top, which only keeps the node.
	n.lookups = max(n.lookups, n.lookups+1)
	m.recordNode(n)
	m.showGrowth(n)
	out.NodeId = n.id
	timeout := m.fillAttr(n, &out.Attr)
	out.SetAttrTimeout(timeout)
	if n.dir != nil {
		timeout = max(timeout, directoryTTL)
	}
	out.SetEntryTimeout(timeout)
}
