package fs

import (
	"math"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/lean"
	"stagefs/internal/origin"
)

// node is a file, directory or link. There is one for every cached file, so it is kept to 144 bytes.
type node struct {
	id uint64
	link
	attr    origin.Attr
	asOf    instant // attr was true then; older news is ignored
	dir     *directory
	file    *file // while it is open
	extra   *extra
	reader  permit // who the origin let open this version
	lookups uint16 // the kernel's references; see fillEntry
	flags   nodeFlags
}

type nodeFlags uint8

const (
	named      nodeFlags = 1 << iota // its link leads to it; if not, that is where it last was
	unlinked                         // it was removed or replaced through this daemon
	changed                          // this daemon has changed it since attr
	stalePages                       // the kernel may hold pages that are not this version's
	pinned
	expired // attr has to be checked, whatever the TTL
	claimed // a call is changing its name
	opening // a reader is opening it on the origin; see takeTurn

	lastingFlags = named | unlinked | changed | stalePages | pinned
)

func (n *node) is(flags nodeFlags) bool { return n.flags&flags != 0 }

// link is a name in a directory.
type link struct {
	parent *node
	name   string
}

// extra is what few nodes have.
type extra struct {
	links  []link // further names, each of which leads to the node
	target []byte // of a symbolic link
}

func (n *node) extras() *extra {
	if n.extra == nil {
		n.extra = &extra{}
	}
	return n.extra
}

// table is all the nodes of a mount.
type table struct {
	root           *node
	nodes          lean.Table[uint64, node, byID]
	hardLinks      map[fileID]*node  // files with several names
	young          map[*node]instant // versions with a recent ctime, and when each was first seen
	lastID         uint64
	directoryMoves int
	nextSweep      int
	namesFrom      instant // listings older than this are not trusted
}

type byID struct{}

func (byID) Key(n *node) uint64 { return n.id }

type fileID struct {
	dev uint32
	ino uint64
}

func idOf(attr origin.Attr) fileID { return fileID{attr.Dev, attr.Ino} }

// unknownRoot stands for the root's attributes until the origin has given them.
var unknownRoot = origin.Attr{Mode: unix.S_IFDIR}

func newTable() table {
	root := &node{id: fuse.FUSE_ROOT_ID, attr: unknownRoot, dir: &directory{}, flags: named | expired}
	t := table{root: root, hardLinks: map[fileID]*node{}, young: map[*node]instant{}, lastID: root.id}
	t.nodes.Add(root)
	return t
}

func (m *Mount) newNode(attr origin.Attr, asOf instant) *node {
	m.lastID++
	n := &node{id: m.lastID, asOf: asOf}
	if attr.IsDir() {
		n.dir = &directory{}
	}
	m.nodes.Add(n)
	m.setAttr(n, attr)
	m.noteVersion(n)
	return n
}

// child is the node at a name, or nil.
func (l link) child() *node {
	if l.parent == nil || l.parent.dir == nil {
		return nil
	}
	return l.parent.dir.get(l.name)
}

// maxLinks is how many names of one file are remembered. Any other is looked up again.
const maxLinks = 32

// attach makes at lead to n, and makes it the name by which n is reached on the origin.
func (m *Mount) attach(n *node, at link) {
	if n.is(named) && n.link == at {
		return
	}
	m.detach(at)
	delete(m.absent, place{at.parent.id, at.name})
	if n.is(named) && len(n.extras().links) == maxLinks {
		m.detach(n.extra.links[0])
	}
	at.name = strings.Clone(at.name) // It may be part of a whole listing.
	n.addName(at)
	n.flags &^= unlinked
	m.recordNode(n)
}

// detach takes a name away from the node that it leads to, if any, and returns that.
func (m *Mount) detach(at link) *node {
	n := at.child()
	if n == nil {
		return nil
	}
	n.dropName(at)
	m.recordNode(n)
	return n
}

// retire takes all of a node's names, so that they get a new node. Its handles carry on.
func (m *Mount) retire(n *node) {
	for n.is(named) && n != m.root {
		m.detach(n.link)
	}
	if m.hardLinks[idOf(n.attr)] == n {
		delete(m.hardLinks, idOf(n.attr))
	}
	m.collect(n)
}

// collect removes a node that nothing can reach any more.
func (m *Mount) collect(n *node) {
	if n == nil || n.is(named|claimed) || n.lookups > 0 || n.file != nil || m.nodes.Get(n.id) != n {
		return
	}
	m.nodes.Delete(n.id)
	if m.hardLinks[idOf(n.attr)] == n {
		delete(m.hardLinks, idOf(n.attr))
	}
	m.recordID(recordNodeGone, n.id)
	if n.dir != nil {
		for _, name := range n.dir.names() {
			m.collect(m.detach(link{n, name}))
		}
	}
}

// Forget keeps a node that has a name: it is what can be served while the origin is away.
func (h handler) Forget(id, count uint64) {
	h.locked(func() {
		if n := h.nodes.Get(id); n != nil && n != h.root && n.lookups < math.MaxUint16 {
			n.lookups -= uint16(min(count, uint64(n.lookups)))
			h.recordNode(n)
			h.collect(n)
		}
	})
}
