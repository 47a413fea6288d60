package paths

import (
	"slices"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
)

// LockNames marks the nodes that pick returns as having their names changed, once no other call
// has any of them. pick runs as a step, and may return nil nodes.
func (p *Resolver) LockNames(c request.Caller, pick func() []*inode.Node) (unlock func(), err error) {
	var nodes []*inode.Node
	err = p.waiter.Await(c, func() bool {
		nodes = slices.DeleteFunc(pick(), func(n *inode.Node) bool { return n == nil })
		if slices.ContainsFunc(nodes, func(n *inode.Node) bool { return n.Is(inode.NameLocked) }) {
			return false
		}
		for _, n := range nodes {
			p.nodes.Set(n, inode.NameLocked)
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	return func() {
		p.lock.Do(func() {
			for _, n := range nodes {
				p.nodes.Clear(n, inode.NameLocked)
				p.nodes.Collect(n)
			}
			p.lock.Wake()
		})
	}, nil
}

// WithNameLock runs work while no other call can change a node's name.
func (p *Resolver) WithNameLock(c request.Caller, n *inode.Node, work func() error) error {
	unlock, err := p.LockNames(c, func() []*inode.Node { return []*inode.Node{n} })
	if err != nil {
		return err
	}
	defer unlock()
	return work()
}
