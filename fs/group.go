package fs

import (
	"slices"
	"sync"
	"time"
)

// notifyPatience is how long a change waits for another mount's kernel to take note of it.
const notifyPatience = 200 * time.Millisecond

// Group is the mounts of one daemon. Each sees the others' changes at once, whatever its TTL.
// The zero value is an empty group.
type Group struct {
	mu     sync.Mutex
	mounts []*Mount // replaced, never changed
}

func (g *Group) join(m *Mount) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if m.config.Scratch == nil {
		g.mounts = append(slices.Clone(g.mounts), m)
	}
}

func (g *Group) leave(m *Mount) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.mounts = slices.DeleteFunc(slices.Clone(g.mounts), func(other *Mount) bool { return other == m })
}

func (g *Group) all() []*Mount {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.mounts
}

// covers reports whether an absolute path is in any mount's origin.
func (g *Group) covers(path string) bool {
	return slices.ContainsFunc(g.all(), func(m *Mount) bool { _, inside := m.relative(path); return inside })
}

// each calls tell for every other mount that shows a path of from's, with its own path for it.
func (g *Group) each(from *Mount, path string, tell func(peer *Mount, path string)) {
	for _, peer := range g.all() {
		if peer == from {
			continue
		}
		if theirs, inside := peer.relative(from.absolute(path)); inside {
			tell(peer, theirs)
		}
	}
}

// settle gives closes that have returned a moment to take effect.
func (g *Group) settle() {
	end := time.Now().Add(notifyPatience)
	busy := func(m *Mount) bool { return m.releasing.Load() > 0 }
	for time.Sleep(time.Millisecond); slices.ContainsFunc(g.all(), busy) && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
}

// moved repeats a rename in the other mounts' tables, so that what is open there follows it.
func (g *Group) moved(from *Mount, oldPath, newPath string) {
	g.each(from, oldPath, func(peer *Mount, theirOld string) {
		theirNew, inside := peer.relative(from.absolute(newPath))
		peer.locked(func() {
			rn := renaming{from: peer.linkAt(theirOld), to: peer.linkAt(theirNew)}
			rn.moved, rn.victim = rn.from.child(), rn.to.child()
			if inside && rn.to.parent != nil && rn.moved != nil && rn.moved.pendingSave() == nil && rn.victim.pendingSave() == nil {
				peer.move(rn, false)
			}
		})
	})
}

// announce drops the copy of a file that has been changed, and tells the other mounts.
func (m *Mount) announce(n *node) {
	if path, ok := m.path(n); ok && m.config.Scratch == nil && n.attr.IsRegular() {
		m.after(func() { m.config.Cache.Forget(m.absolute(path)) })
	}
	m.tellPeers(n)
}

func (m *Mount) tellPeers(n *node) {
	if len(m.config.Group.all()) < 2 || m.config.Scratch != nil {
		return
	}
	if path, ok := m.path(n); ok {
		id := idOf(n.attr)
		m.after(func() { m.config.Group.each(m, path, func(peer *Mount, path string) { peer.hearOfFile(path, id) }) })
	}
}

// hearOfFile books another mount's change to a file's data or attributes.
func (m *Mount) hearOfFile(path string, id fileID) {
	m.locked(func() {
		n := m.nodeAt(path)
		if n == nil {
			n = m.hardLinks[id]
		}
		switch {
		case n == nil || n.pendingSave() != nil:
		case n.attr.IsRegular() && (m.frozen || n.file != nil && n.file.backing != 0):
			for _, at := range append(slices.Clone(n.extras().links), n.link) {
				m.dropName(at)
			}
			m.retire(n)
		case n.file != nil:
			m.touch(n)
			m.after(func() { m.briefly(notifyPatience, func() { m.device.DropPages(n.id, 0) }) })
		case !n.is(changed) || n.dir != nil:
			m.touch(n)
			m.after(func() { m.device.DropAttr(n.id) })
		default:
			m.touch(n)
		}
	})
}

// hearOfName books that another mount has made, removed or replaced a name.
func (m *Mount) hearOfName(path string) {
	m.locked(func() {
		at := m.linkAt(path)
		if at.parent == nil || path == "." {
			return
		}
		m.touchNames(at.parent)
		// The next lookup tells whether the name still leads to this node.
		if n := at.child(); n != nil {
			n.flags, n.asOf = n.flags|expired, m.now()
			m.after(func() { m.device.DropAttr(n.id) })
		}
		m.dropName(at)
	})
}

func (m *Mount) dropName(at link) {
	if at.parent != nil {
		m.after(func() { m.briefly(notifyPatience, func() { m.device.DropName(at.parent.id, at.name) }) })
	}
}
