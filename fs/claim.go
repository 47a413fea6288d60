package fs

// moving reports whether a call is changing the name of n or of a directory above it.
func moving(n *node) bool {
	for depth := 0; n != nil && depth < 1<<20; n, depth = n.parent, depth+1 {
		if n.is(claimed) {
			return true
		}
	}
	return false
}

// claim marks the nodes that pick returns, once no other call has any of them, until undo.
func (m *Mount) claim(c caller, pick func() []*node) (undo func(), err error) {
	var nodes []*node
	err = m.await(c, func() bool {
		nodes = pick()
		for _, n := range nodes {
			if n != nil && n.is(claimed) {
				return false
			}
		}
		for _, n := range nodes {
			if n != nil {
				n.flags |= claimed
			}
		}
		return true
	})
	return func() {
		m.locked(func() {
			for _, n := range nodes {
				if n != nil {
					n.flags &^= claimed
					m.collect(n)
				}
			}
		})
	}, err
}

// holding runs work with a claim on one node.
func (m *Mount) holding(c caller, n *node, work func() error) error {
	undo, err := m.claim(c, func() []*node { return []*node{n} })
	if err != nil {
		return err
	}
	defer undo()
	return work()
}
