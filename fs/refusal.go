package fs

import (
	"time"

	"stagefs/internal/origin"
)

// retryWindow is how soon the kernel comes back after ESTALE, at the latest.
const retryWindow = 2 * time.Second

// refusal is an open that got ESTALE, which the kernel tries once more.
type refusal struct {
	at   link
	when instant
}

// refuse makes the kernel look the name up again, and get a new node for it.
func (m *Mount) refuse(r request) error {
	m.retrying[r.thread] = refusal{r.node.link, m.now()}
	m.retire(r.node)
	return origin.ErrChanged
}

// secondTry reports whether an open has been refused already, and so must not be again.
func (m *Mount) secondTry(r request) (last bool) {
	m.locked(func() {
		first, refused := m.retrying[r.thread]
		if !refused {
			return
		}
		delete(m.retrying, r.thread)
		n := r.node
		// If the name has been replaced yet again, the node has to stand for its new file.
		if last = first.at == n.link && m.now()-first.when < retryWindow; last && n.is(unlinked) && n.file == nil && n.attr.IsRegular() {
			n.flags = n.flags&^unlinked | expired
		}
	})
	return last
}
