package inode

import (
	"iter"
	"maps"
	"slices"
	"unsafe"

	"stagefs/internal/sys/lean"
)

// Dentry is a name in a directory.
type Dentry struct {
	Parent *Node
	Name   string
}

// Key is a dentry as the kernel and the journal know it.
type Key struct {
	Parent uint64
	Name   string
}

// Key is the zero value for a dentry without a directory.
func (d Dentry) Key() Key {
	if d.Parent == nil {
		return Key{}
	}
	return Key{d.Parent.id, d.Name}
}

// Child is the node at the name, or nil.
func (d Dentry) Child() *Node {
	if d.Parent == nil || !d.Parent.IsDir() {
		return nil
	}
	if n := d.Parent.directory().children.Get(d.Name); n != nil {
		return n
	}
	return d.Parent.directory().aliases[d.Name]
}

// Beside is another name in the same directory.
func (d Dentry) Beside(name string) Dentry { return Dentry{d.Parent, name} }

// maxPath ends a loop of directories, which renames made elsewhere could leave in the table.
const maxPath = 1 << 20

// Path is prefix and then the path from the mount's root. There is none below a removed directory.
// Every open needs a path, so it is made in one piece.
func (d Dentry) Path(prefix string) (string, bool) {
	size := len(prefix) + len(d.Name)
	for dir := d.Parent; dir == nil || dir.id != RootID; dir = dir.dentry.Parent {
		if dir == nil || dir.Is(Removed) || size > maxPath {
			return "", false
		}
		size += len(dir.dentry.Name) + 1
	}
	path := make([]byte, size)
	copy(path, prefix)
	for ; d.Parent.id != RootID; d = d.Parent.dentry {
		size -= copy(path[size-len(d.Name):], d.Name) + 1
		path[size] = '/'
	}
	copy(path[len(prefix):], d.Name)
	return unsafe.String(unsafe.SliceData(path), len(path)), true
}

// directory is the state of a directory's node.
type directory struct {
	children  lean.Table[string, Node, byName] // the nodes whose own dentry is here
	aliases   map[string]*Node                 // further names of files
	listing   *Listing
	missing   map[string]Instant // names that were not found, and when
	changedAt Instant            // the last change of its names through a mount of this cache
}

// expireNames is for a directory that has changed. Its listing stays, for an outage.
func (d *directory) expireNames() {
	d.missing = nil
	if d.listing != nil {
		d.listing.expired = true
	}
}

type byName struct{}

func (byName) Key(n *Node) string { return n.dentry.Name }

// HasChildren reports whether any name in a directory leads to a node.
func (n *Node) HasChildren() bool { return n.countChildren() > 0 }

func (n *Node) countChildren() int {
	if !n.IsDir() {
		return 0
	}
	return n.directory().children.Len() + len(n.directory().aliases)
}

// Children yields the dentries that a directory has now. The table may change during the loop, so
// one may lead nowhere by the time that it is yielded.
func (n *Node) Children() iter.Seq[Dentry] {
	return func(yield func(Dentry) bool) {
		if !n.IsDir() {
			return
		}
		for _, name := range slices.Collect(maps.Keys(n.directory().aliases)) {
			if !yield(Dentry{n, name}) {
				return
			}
		}
		for child := range n.directory().children.All() {
			if child.dentry.Parent == n && !yield(child.dentry) {
				return
			}
		}
	}
}

// NamesChangedAt is when a mount of this cache last changed a directory's names, or zero.
func (n *Node) NamesChangedAt() Instant { return n.directory().changedAt }

// addName makes a free name the node's own dentry. The one that it had becomes an alias.
func (n *Node) addName(at Dentry) {
	if n.Is(Named) {
		dir := n.dentry.Parent.directory()
		dir.children.Delete(n.dentry.Name)
		if dir.aliases == nil {
			dir.aliases = map[string]*Node{}
		}
		dir.aliases[n.dentry.Name] = n
		n.extras().aliases = append(n.aliases(), n.dentry)
	}
	n.dentry = at
	n.flags |= Named
	at.Parent.directory().children.Add(n)
}

// dropName takes away one of the node's names. If that was its own dentry, an alias takes its place.
func (n *Node) dropName(at Dentry) {
	if n.dentry != at {
		delete(at.Parent.directory().aliases, at.Name)
		n.extra().aliases = slices.DeleteFunc(n.extra().aliases, func(alias Dentry) bool { return alias == at })
		return
	}
	at.Parent.directory().children.Delete(at.Name)
	n.flags &^= Named
	if aliases := n.aliases(); len(aliases) > 0 {
		next := aliases[len(aliases)-1]
		n.dropName(next)
		n.addName(next)
	}
}
