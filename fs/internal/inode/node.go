package inode

import (
	"bytes"
	"iter"
	"slices"

	"stagefs/cache"
	"stagefs/internal/origin"
)

// Node is a file, directory or link, which the kernel knows as an inode. There is one for every
// cached file, so it is kept to 96 bytes.
type Node struct {
	id      uint64
	dentry  Dentry
	attr    packedAttr
	asOf    Instant // attr was true then; older news is ignored
	reader  permit  // who the origin let open this version
	lookups uint16  // the kernel's references
	flags   Flags
	marks   Marks
}

// Flags are facts about a node.
type Flags uint8

const (
	// Named means that the node's own dentry leads to it. If not, that is where it last was.
	Named Flags = 1 << iota
	// Removed means that it was unlinked or replaced through a mount of this cache.
	Removed
	// Changed means that a mount of this cache has changed it since its attributes were fetched.
	Changed
	// Pinned means that its copy stays in the cache until the mount ends.
	Pinned
	// Expired means that its attributes have to be revalidated, whatever the TTL.
	Expired
	// NameLocked means that a call is changing its name.
	NameLocked
	// Open means that it has handles. Such a node is never dropped.
	Open

	dirty // it is on the table's list of nodes to journal

	journalled = Named | Removed | Changed | Pinned
)

// Marks are the [Owner]'s facts about a node. They are kept here because they outlast the node's
// handles, and a bit in each node costs no memory. The table journals them, and gives them no meaning.
type Marks uint8

// Assumed is the one mark that is not journalled. A later server gives it to every regular file.
const Assumed Marks = 1 << 7

// extra is what few nodes have.
type extra struct {
	dir      *directory
	aliases  []Dentry // further names, each of which leads to the node
	target   []byte   // of a symbolic link
	tempName string
	followed bool // a program has read the link
}

// permit remembers the last user whom the origin let read something.
type permit uint32

const nobody permit = 0

func permitFor(uid uint32) permit { return permit(uid + 1) }

// ID is the number by which the kernel knows the node.
func (n *Node) ID() uint64 { return n.id }

// Attr is what was last known of the node.
func (n *Node) Attr() origin.Attr { return n.attr.unpack() }

// AsOf is when its attributes were last fetched or changed.
func (n *Node) AsOf() Instant { return n.asOf }

// Is reports whether the node has any of the flags.
func (n *Node) Is(flags Flags) bool { return n.flags&flags != 0 }

// IsDir reports whether it is a directory. That never changes, so it needs no lock.
func (n *Node) IsDir() bool { return isDirID(n.id) }

// directory is nil for any other kind of node.
func (n *Node) directory() *directory {
	if !n.IsDir() {
		return nil
	}
	return n.extra().dir
}

// Dentry is the name by which the node is reached on the origin, or last was.
func (n *Node) Dentry() Dentry { return n.dentry }

// Dentries lists all the names that it is known by.
func (n *Node) Dentries() []Dentry { return append(slices.Clone(n.aliases()), n.dentry) }

// KnownToKernel reports whether the kernel has a reference to the node.
func (n *Node) KnownToKernel() bool { return n.lookups > 0 || n.id == RootID }

// ReadableBy reports whether the origin has let that user open this version.
func (n *Node) ReadableBy(uid uint32) bool { return n.reader == permitFor(uid) }

// WasRead reports whether the origin has let anyone open this version.
func (n *Node) WasRead() bool { return n.reader != nobody }

// HasAttr reports whether the attributes have ever been fetched. Only the root's may not have been.
func (n *Node) HasAttr() bool { return n.Attr() != unknownRoot }

// UsableWhenStale reports whether the attributes may be served while the origin is down.
func (n *Node) UsableWhenStale() bool { return n.HasAttr() && (n.IsDir() || !n.Is(Changed)) }

// Ancestry yields n, which may be nil, and the directories above it.
func (n *Node) Ancestry() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		for depth, at := 0, n; at != nil && depth < maxPath; depth, at = depth+1, at.dentry.Parent {
			if !yield(at) {
				return
			}
		}
	}
}

// UnderRename reports whether a call is changing the name of n, or of a directory above it.
func (n *Node) UnderRename() bool {
	for at := range n.Ancestry() {
		if at.Is(NameLocked) {
			return true
		}
	}
	return false
}

// Target is where a symbolic link points, or nil if that is not known.
func (n *Node) Target() []byte {
	if n.extra() == nil {
		return nil
	}
	return n.extra().target
}

// SetTarget remembers where a symbolic link points. A later server asks again.
func (n *Node) SetTarget(target []byte) { n.extras().target = bytes.Clone(target) }

// MarkFollowed notes that a program has read a symbolic link, and reports whether it is the first.
func (n *Node) MarkFollowed() (first bool) {
	first = !n.extras().followed
	n.extra().followed = true
	return first
}

// HasMark reports whether the node has any of the marks.
func (n *Node) HasMark(marks Marks) bool { return n.marks&marks != 0 }

// HasTempName reports whether the file is on the origin under a temporary name, as a pending save's is.
func (n *Node) HasTempName() bool { return n != nil && n.extra() != nil && n.extra().tempName != "" }

// SetTempName gives the file's name on the origin, or with "" makes that its own again. Whoever
// sets it journals it.
func (n *Node) SetTempName(name string) {
	n.extras().tempName = name
	if name == "" && len(n.extra().aliases) == 0 && !n.IsDir() { // A job may save very many files.
		n.setExtra(nil)
	}
}

// OriginDentry is the name that the file has on the origin. Without one, it has no parent.
func (n *Node) OriginDentry() Dentry {
	switch {
	case n.Is(Removed):
		return Dentry{}
	case n.HasTempName():
		return n.dentry.Beside(n.extra().tempName)
	}
	return n.dentry
}

// Version is how the cache knows the node's present version.
func (n *Node) Version() cache.Version { return VersionOf(n.Attr()) }

// VersionOf is how the cache knows a file with those attributes.
func VersionOf(attr origin.Attr) cache.Version {
	return cache.Version{Inode: attr.Ino, Size: attr.Size, Mtime: attr.Mtime, Ctime: attr.Ctime}
}

func (n *Node) extras() *extra {
	if n.extra() == nil {
		n.setExtra(&extra{})
	}
	return n.extra()
}

func (n *Node) aliases() []Dentry {
	if n.extra() == nil {
		return nil
	}
	return n.extra().aliases
}
