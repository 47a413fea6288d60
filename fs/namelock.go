package fs

import (
	"slices"

	"stagefs/fs/internal/inode"
)

// lockNames marks the nodes that pick returns as having their names changed, once no other call
// has any of them. pick runs as a step, and may return nil nodes.
func (co *core) lockNames(c caller, pick func() []*node) (unlock func(), err error) {
	var nodes []*node
	err = co.await(c, func() bool {
		nodes = slices.DeleteFunc(pick(), func(n *node) bool { return n == nil })
		if slices.ContainsFunc(nodes, func(n *node) bool { return n.Is(inode.NameLocked) }) {
			return false
		}
		for _, n := range nodes {
			co.nodes.Set(n, inode.NameLocked)
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	return func() {
		co.lock.Do(func() {
			for _, n := range nodes {
				co.nodes.Clear(n, inode.NameLocked)
				co.nodes.Collect(n)
			}
			co.lock.Wake()
		})
	}, nil
}

// withNameLock runs work while no other call can change a node's name.
func (co *core) withNameLock(c caller, n *node, work func() error) error {
	unlock, err := co.lockNames(c, func() []*node { return []*node{n} })
	if err != nil {
		return err
	}
	defer unlock()
	return work()
}
