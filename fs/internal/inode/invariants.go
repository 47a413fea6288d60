package inode

import (
	"errors"
	"fmt"
)

func (t *Table) mustBeSound(n *Node) {
	if err := t.check(n); err != nil {
		panic(fmt.Sprintf("node %d (%q) breaks an invariant: %v", n.id, n.dentry.Name, err))
	}
}

// check tests the invariants of one node, which may have just left the table.
func (t *Table) check(n *Node) error {
	switch {
	case n.id > t.lastID:
		return errors.New("its id has not been given out")
	case n.IsDir() != n.Attr().IsDir():
		return errors.New("it has changed between file and directory")
	case n == t.root:
		return nil
	case !n.Is(Named) && len(n.aliases()) > 0:
		return errors.New("it has aliases and no name")
	case !n.Is(Named):
		return nil
	}
	for _, at := range n.Dentries() {
		if at.Child() != n {
			return fmt.Errorf("its name %q does not lead to it", at.Name)
		}
	}
	return nil
}
