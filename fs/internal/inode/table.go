package inode

import (
	"iter"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
	"stagefs/internal/sys/lean"
)

// RootID is the id of the mount's root.
const RootID = 1

// maxAliases is how many further names of one file are remembered. Any other is looked up again.
const maxAliases = 32

// Owner is how the table reaches the state of open files, which it does not know itself.
type Owner interface {
	// MayBecome reports whether a regular file's node may stand for another version.
	MayBecome(n *Node, attr origin.Attr) bool
	// DataChanged says that what was cached or paged in for a regular file no longer counts.
	// With elsewhere, we have only just learnt of it from the origin.
	DataChanged(n *Node, elsewhere bool)
	// AttrChanging comes before a node gets those attributes. A new node has none yet.
	AttrChanging(n *Node, attr origin.Attr)
	// Needs reports whether a node that nothing else uses has to stay in the table.
	Needs(n *Node) bool
	// Dropped says that a node has left the table.
	Dropped(n *Node)
}

// Table is all the nodes of a mount.
type Table struct {
	Clock
	// Negative has the names that the kernel remembers as missing.
	Negative *NegativeDentries
	// Rechecks counts the calls to the origin that found nothing new.
	Rechecks atomic.Int64

	keepsNames bool

	owner Owner
	log   *journal.Log
	pace  func()

	root      *Node
	nodes     lean.Table[uint64, Node, byID]
	hardLinks map[FileID]*Node  // files with several names
	young     map[*Node]Instant // versions that are too young to cache, and until when
	attrs     attrPacker
	dirty     []*Node
	used      []*Node // those of which only the references or the reader have changed
	read      int     // the nodes that WasRead
	lastID    uint64
	moves     int     // renames of directories so far
	namesFrom Instant // listings older than this are not trusted
	listings  listingBudget

	nextSweep   int // the number of nodes at which a sweep is worth another try
	sweptInVain bool
}

type byID struct{}

func (byID) Key(n *Node) uint64 { return n.id }

// FileID tells one file on the origin from another.
type FileID struct {
	Dev uint32
	Ino uint64
}

func fileIDOf(attr origin.Attr) FileID { return FileID{attr.Dev, attr.Ino} }

// unknownRoot stands for the root's attributes until the origin has given them.
var unknownRoot = origin.Attr{Mode: unix.S_IFDIR}

// NewTable has only a root. Long loops call pace in each round, which may let other steps in.
func NewTable(ttl time.Duration, log *journal.Log, pace func()) *Table {
	t := &Table{
		Clock: Clock{ttl: ttl, started: time.Now()}, log: log, pace: pace,
		root:      &Node{id: RootID, flags: Named | Expired},
		hardLinks: map[FileID]*Node{}, young: map[*Node]Instant{}, lastID: RootID,
		listings: listingBudget{listed: map[*Node]struct{}{}},
	}
	t.Negative = &NegativeDentries{clock: t.Clock, log: log, pace: pace, until: map[Key]Instant{}}
	t.attrs = attrPacker{}
	t.attrs.store(t.root, unknownRoot)
	t.root.initDirectory()
	t.nodes.Add(t.root)
	return t
}

// SetOwner comes before the first change of a node.
func (t *Table) SetOwner(owner Owner) { t.owner = owner }

// KeepNames makes each node keep its name for as long as the kernel knows it, whatever becomes of the
// file. Each name of a file with several then has a node of its own. Call it before the table is used.
func (t *Table) KeepNames() { t.keepsNames = true }

// KeepsName reports whether that holds for a node now. n may be nil.
func (t *Table) KeepsName(n *Node) bool { return t.keepsNames && n != nil && n.KnownToKernel() }

// Root never changes, so it needs no lock.
func (t *Table) Root() *Node { return t.root }

// Get returns the node with that id, or nil.
func (t *Table) Get(id uint64) *Node { return t.nodes.Get(id) }

// ByFileID returns the node of a file with several names, or nil.
func (t *Table) ByFileID(id FileID) *Node { return t.hardLinks[id] }

func (t *Table) has(n *Node) bool { return t.nodes.Get(n.id) == n }

// All yields the nodes that the table has now, and still has when their turn comes. It is paced.
func (t *Table) All() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		for n := range t.nodes.All() {
			if t.has(n) && !yield(n) {
				return
			}
			t.pace()
		}
	}
}

// Subtree yields a node, if there is one, and the nodes below it. It is paced.
func (t *Table) Subtree(top *Node) iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		if top == nil || !yield(top) {
			return
		}
		for dirs := []*Node{top}; len(dirs) > 0; dirs = dirs[1:] {
			for at := range dirs[0].Children() {
				n := at.Child()
				if n != nil && !yield(n) {
					return
				}
				if n != nil && n.IsDir() {
					dirs = append(dirs, n)
				}
				t.pace()
			}
		}
	}
}

// DentryAt finds a path's directory. The dentry has no parent if that is not known.
func (t *Table) DentryAt(path string) Dentry {
	dir := t.root
	for {
		name, rest, deeper := strings.Cut(path, "/")
		at := Dentry{dir, name}
		if !deeper {
			return at
		}
		dir, path = at.Child(), rest
		if dir == nil || !dir.IsDir() {
			return Dentry{}
		}
	}
}

// NodeAt returns the node at a path, or nil. The root's path is ".".
func (t *Table) NodeAt(path string) *Node {
	if path == "." {
		return t.root
	}
	return t.DentryAt(path).Child()
}

// Set gives a node flags.
func (t *Table) Set(n *Node, flags Flags) { t.setFlags(n, n.flags|flags) }

// Clear takes flags from a node.
func (t *Table) Clear(n *Node, flags Flags) { t.setFlags(n, n.flags&^flags) }

func (t *Table) setFlags(n *Node, flags Flags) {
	differs := n.flags ^ flags
	n.flags = flags
	if differs&journalled != 0 {
		t.markDirty(n)
	}
}

// Mark gives a node marks.
func (t *Table) Mark(n *Node, marks Marks) { t.setMarks(n, n.marks|marks) }

// Unmark takes marks from a node.
func (t *Table) Unmark(n *Node, marks Marks) { t.setMarks(n, n.marks&^marks) }

func (t *Table) setMarks(n *Node, marks Marks) {
	differs := n.marks ^ marks
	n.marks = marks
	if differs&^Assumed != 0 {
		t.markDirty(n)
	}
}

// Permit notes that the origin has let that user open the node's version.
func (t *Table) Permit(n *Node, uid uint32) { t.setReader(n, permitFor(uid)) }

func (t *Table) setReader(n *Node, reader permit) {
	if n.reader == reader {
		return
	}
	t.countRead(n, -1)
	n.reader = reader
	t.countRead(n, 1)
	t.markUsed(n)
}

// Reference counts a reference that the kernel is about to get. At a TTL of zero the count rises
// with every use. It sticks at its top, which only keeps the node.
func (t *Table) Reference(n *Node) {
	if n.lookups < math.MaxUint16 {
		n.lookups++
		t.markUsed(n)
	}
}

// Forget takes back references. A node with a name stays: it can be served while the origin is down.
func (t *Table) Forget(id, count uint64) {
	n := t.Get(id)
	if n == nil || n == t.root || n.lookups == math.MaxUint16 {
		return
	}
	n.lookups -= uint16(min(count, uint64(n.lookups)))
	t.markUsed(n)
	t.Collect(n)
}

// Collect drops a node, if there is one, that nothing can reach any more.
func (t *Table) Collect(n *Node) {
	if n == nil || n.Is(Named|NameLocked|Open) || n.lookups > 0 || !t.has(n) {
		return
	}
	t.countRead(n, -1)
	t.nodes.Delete(n.id)
	t.owner.Dropped(n)
	t.unindex(n)
	t.markDirty(n)
	if n.IsDir() {
		t.listings.replace(n, nil)
	}
	for at := range n.Children() {
		t.Collect(t.detach(at))
	}
}
