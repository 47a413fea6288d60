package fs

import "slices"

// announce drops the copy of a file that has been changed, and tells the other mounts.
func (m *Mount) announce(n *node) {
	if path, ok := m.cachePath(n); ok && m.config.Scratch == nil && n.attr.IsRegular() {
		m.after(func() { m.config.Cache.Forget(path) })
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
