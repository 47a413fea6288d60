package fs

import (
	"maps"
	"slices"

	"stagefs/internal/lean"
)

// directory is the state of a directory's node.
type directory struct {
	children  lean.Table[string, node, byName] // the nodes whose own link is here
	aliases   map[string]*node                 // further names of files
	listing   *listing
	changedAt instant // the last change of its names through this daemon
	scan      *scan
}

type byName struct{}

func (byName) Key(n *node) string { return n.name }

func (d *directory) get(name string) *node {
	if n := d.children.Get(name); n != nil {
		return n
	}
	return d.aliases[name]
}

func (d *directory) empty() bool { return d.children.Len()+len(d.aliases) == 0 }

func (d *directory) names() []string {
	names := slices.Collect(maps.Keys(d.aliases))
	for n := range d.children.All() {
		names = append(names, n.name)
	}
	return names
}

// addName makes a free name the node's own link. The one that it had becomes a further name.
func (n *node) addName(at link) {
	if n.is(named) {
		d := n.parent.dir
		if d.children.Delete(n.name); d.aliases == nil {
			d.aliases = map[string]*node{}
		}
		d.aliases[n.name], n.extras().links = n, append(n.extras().links, n.link)
	}
	n.link, n.flags = at, n.flags|named
	at.parent.dir.children.Add(n)
}

// dropName takes away one of the node's names. If that was its own link, another takes its place.
func (n *node) dropName(at link) {
	if n.link != at {
		delete(at.parent.dir.aliases, at.name)
		n.extra.links = slices.DeleteFunc(n.extra.links, func(other link) bool { return other == at })
		return
	}
	at.parent.dir.children.Delete(at.name)
	if n.flags &^= named; n.extra != nil && len(n.extra.links) > 0 {
		next := n.extra.links[len(n.extra.links)-1]
		n.dropName(next)
		n.addName(next)
	}
}
