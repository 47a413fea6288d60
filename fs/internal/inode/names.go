package inode

import (
	"strings"

	"stagefs/internal/origin"
)

func (t *Table) newNode(attr origin.Attr, asOf Instant) *Node {
	t.lastID++
	if isDirID(t.lastID) != attr.IsDir() {
		t.lastID++
	}
	n := &Node{id: t.lastID, asOf: asOf}
	n.initDirectory()
	t.nodes.Add(n)
	t.setAttr(n, attr)
	t.noteAge(n, 0)
	return n
}

// isDirID tells directories by their odd ids, which takes no memory and no lock.
func isDirID(id uint64) bool { return id%2 == RootID }

func (n *Node) initDirectory() {
	if n.IsDir() {
		n.extras().dir = &directory{}
	}
}

// NewUnnamed makes the node of a file that was opened with O_TMPFILE.
func (t *Table) NewUnnamed(attr origin.Attr) *Node {
	n := t.newNode(attr, t.Now())
	n.flags |= Removed
	return n
}

// Place returns the node for what a call that began at start found at a name, making one if need be.
func (t *Table) Place(at Dentry, attr origin.Attr, start Instant) *Node {
	n := at.Child()
	isOtherFile := n == nil || !n.Attr().SameFile(attr)
	if linked := t.hardLinks[fileIDOf(attr)]; linked != nil && isOtherFile && !attr.IsDir() {
		n = linked
	}
	if n != nil && !t.Revalidate(n, attr, start) && !t.KeepsName(n) {
		if n.Attr().SameFile(attr) {
			t.Retire(n)
		}
		n = nil
	}
	if n == nil {
		n = t.newNode(attr, start)
	}
	t.Attach(n, at)
	return n
}

// Attach makes at lead to n, and makes it the name by which n is reached on the origin.
func (t *Table) Attach(n *Node, at Dentry) {
	if n.Is(Named) && n.dentry == at {
		return
	}
	displaced := t.detach(at)
	t.Negative.remove(at.Key())
	delete(at.Parent.directory().missing, at.Name)
	if n.Is(Named) && len(n.aliases()) == maxAliases {
		t.detach(n.extra().aliases[0])
	}
	at.Name = strings.Clone(at.Name) // It may be part of a whole listing.
	n.addName(at)
	n.flags &^= Removed
	t.markDirty(n)
	t.Collect(displaced)
}

// detach takes a name away from the node that it leads to, if any, and returns that.
func (t *Table) detach(at Dentry) *Node {
	n := at.Child()
	if n != nil {
		n.dropName(at)
		t.markDirty(n)
	}
	return n
}

// Unlink forgets a name that the origin turns out not to have.
func (t *Table) Unlink(at Dentry) {
	if !t.KeepsName(at.Child()) {
		t.Collect(t.detach(at))
	}
}

// Retire takes all of a node's names, so that they get a new node. Its handles carry on.
func (t *Table) Retire(n *Node) {
	for n.Is(Named) && n != t.root && !t.KeepsName(n) {
		t.detach(n.dentry)
	}
	t.unindex(n)
	t.Collect(n)
}

// Remove books that a node has lost a name through a mount of this cache. The caller has locked
// the node's name, or collects the node afterwards.
func (t *Table) Remove(n *Node, at Dentry) {
	if at.Child() == n {
		t.detach(at)
	}
	t.MarkChanged(n)
	attr := n.Attr()
	if attr.IsDir() || attr.Nlink == 0 {
		attr.Nlink = 0
	} else {
		attr.Nlink--
	}
	t.setAttr(n, attr)
	if n.Is(Named) {
		return
	}
	n.flags |= Removed
	if attr.Nlink > 0 {
		t.hardLinks[fileIDOf(attr)] = n // Its other name may be looked up yet.
	}
}

// Move books a rename. moved is the node from the old name, and swapped the one that an exchange
// puts there. Either is nil if the table has none.
func (t *Table) Move(from, to Dentry, moved, swapped *Node) {
	if swapped != nil || moved != nil && moved.IsDir() {
		t.moves++
	}
	left := [...]*Node{t.detach(from), t.detach(to)}
	if moved != nil {
		t.Attach(moved, to)
		t.MarkChanged(moved)
	}
	if swapped != nil {
		t.Attach(swapped, from)
		t.MarkChanged(swapped)
	}
	for _, n := range left {
		t.Collect(n)
	}
}

// Moves counts the renames that have changed the paths of other nodes.
func (t *Table) Moves() int { return t.moves }

func (t *Table) unindex(n *Node) {
	if id := fileIDOf(n.Attr()); t.hardLinks[id] == n {
		delete(t.hardLinks, id)
	}
}
