package inode

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"syscall"

	"stagefs/fs/internal/served"
	"stagefs/internal/origin"
)

// Node is a file, directory or link, which the kernel knows as an inode. There is one for every
// cached file, so it is kept to 144 bytes.
type Node[T any] struct {
	// Open is the state of the file while it is open. Such a node is never dropped.
	Open *T

	id      uint64
	dentry  Dentry[T]
	attr    origin.Attr
	asOf    Instant // attr was true then; older news is ignored
	dir     *directory[T]
	extra   *extra[T]
	reader  permit // who the origin let open this version
	lookups uint16 // the kernel's references
	flags   Flags
}

// Flags are facts about a node.
type Flags uint16

const (
	// Named means that the node's own dentry leads to it. If not, that is where it last was.
	Named Flags = 1 << iota
	// Removed means that it was unlinked or replaced through a mount of this cache.
	Removed
	// Changed means that a mount of this cache has changed it since its attributes were fetched.
	Changed
	// StalePages means that the kernel may hold pages that are not this version's.
	StalePages
	// Pinned means that its copy stays in the cache until the mount ends.
	Pinned
	// Expired means that its attributes have to be revalidated, whatever the TTL.
	Expired
	// NameLocked means that a call is changing its name.
	NameLocked
	// Opening means that a first reader is opening it on the origin, and others wait their turn.
	Opening
	// Served means that the kernel may have been given bytes of this version.
	Served
	// Unsynced means that it was written through the mount, and may not be on the origin's disks.
	Unsynced
	// WriteFailed means that a write through the mount has failed since it was last empty.
	WriteFailed
	// PagesLost means that pages of a mapping could not be written, which nobody was told.
	PagesLost
	// Live means that it has been seen to change while it was open and too young to cache.
	Live
	// Freed means that a scratch has taken back its space.
	Freed
	// Made means that the file was created through the mount.
	Made

	dirty // it is on the table's list of nodes to journal

	journalled = Named | Removed | Changed | StalePages | Pinned | Unsynced | WriteFailed | PagesLost | Live | Freed | Made

	// OneUser, on the root, means that the mount has been lent to a user namespace. No directory is Made.
	OneUser = Made
)

// extra is what few nodes have.
type extra[T any] struct {
	aliases  []Dentry[T] // further names, each of which leads to the node
	target   []byte      // of a symbolic link
	followed bool        // a program has read the link
	served   *served.Record
	failure  syscall.Errno // with WriteFailed
}

// permit remembers the last user whom the origin let read something.
type permit uint32

const nobody permit = 0

func permitFor(uid uint32) permit { return permit(uid + 1) }

// ID is the number by which the kernel knows the node.
func (n *Node[T]) ID() uint64 { return n.id }

// Attr is what was last known of the node.
func (n *Node[T]) Attr() origin.Attr { return n.attr }

// AsOf is when its attributes were last fetched or changed.
func (n *Node[T]) AsOf() Instant { return n.asOf }

// Is reports whether the node has any of the flags.
func (n *Node[T]) Is(flags Flags) bool { return n.flags&flags != 0 }

// IsDir reports whether it is a directory. That never changes, so it needs no lock.
func (n *Node[T]) IsDir() bool { return n.dir != nil }

// Dentry is the name by which the node is reached on the origin, or last was.
func (n *Node[T]) Dentry() Dentry[T] { return n.dentry }

// Dentries lists all the names that it is known by.
func (n *Node[T]) Dentries() []Dentry[T] { return append(slices.Clone(n.aliases()), n.dentry) }

// KnownToKernel reports whether the kernel has a reference to the node.
func (n *Node[T]) KnownToKernel() bool { return n.lookups > 0 || n.id == RootID }

// ReadableBy reports whether the origin has let that user open this version.
func (n *Node[T]) ReadableBy(uid uint32) bool { return n.reader == permitFor(uid) }

// WasRead reports whether the origin has let anyone open this version.
func (n *Node[T]) WasRead() bool { return n.reader != nobody }

// HasAttr reports whether the attributes have ever been fetched. Only the root's may not have been.
func (n *Node[T]) HasAttr() bool { return n.attr != unknownRoot }

// UsableWhenStale reports whether the attributes may be served while the origin is down.
func (n *Node[T]) UsableWhenStale() bool { return n.HasAttr() && (n.IsDir() || !n.Is(Changed)) }

// Ancestry yields n, which may be nil, and the directories above it.
func (n *Node[T]) Ancestry() iter.Seq[*Node[T]] {
	return func(yield func(*Node[T]) bool) {
		for depth, at := 0, n; at != nil && depth < maxPath; depth, at = depth+1, at.dentry.Parent {
			if !yield(at) {
				return
			}
		}
	}
}

// UnderRename reports whether a call is changing the name of n, or of a directory above it.
func (n *Node[T]) UnderRename() bool {
	for at := range n.Ancestry() {
		if at.Is(NameLocked) {
			return true
		}
	}
	return false
}

// Target is where a symbolic link points, or nil if that is not known.
func (n *Node[T]) Target() []byte {
	if n.extra == nil {
		return nil
	}
	return n.extra.target
}

// SetTarget remembers where a symbolic link points. A later server asks again.
func (n *Node[T]) SetTarget(target []byte) { n.extras().target = bytes.Clone(target) }

// MarkFollowed notes that a program has read a symbolic link, and reports whether it is the first.
func (n *Node[T]) MarkFollowed() (first bool) {
	first = !n.extras().followed
	n.extra.followed = true
	return first
}

// ServedRecord says which bytes were served. If it is nil and the node is Served, any may have been.
func (n *Node[T]) ServedRecord() *served.Record {
	if n.extra == nil {
		return nil
	}
	return n.extra.served
}

// SetServedRecord replaces the record. A later server does without.
func (n *Node[T]) SetServedRecord(record *served.Record) {
	if record == nil && n.extra == nil {
		return
	}
	n.extras().served = record
	if record == nil && len(n.extra.aliases) == 0 && n.extra.target == nil && !n.Is(WriteFailed) {
		n.extra = nil
	}
}

// WriteFailure is the error of the last write that failed, if the node is WriteFailed. A later
// server knows only that there was one.
func (n *Node[T]) WriteFailure() error {
	if !n.Is(WriteFailed) {
		return nil
	}
	return cmp.Or(n.extras().failure, syscall.EIO)
}

func (n *Node[T]) extras() *extra[T] {
	if n.extra == nil {
		n.extra = &extra[T]{}
	}
	return n.extra
}

func (n *Node[T]) aliases() []Dentry[T] {
	if n.extra == nil {
		return nil
	}
	return n.extra.aliases
}
