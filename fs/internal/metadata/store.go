package metadata

import (
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/paths"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// OpenFiles is what metadata needs of the files that are open, and of their copies.
type OpenFiles interface {
	// Recheck asks the origin about a node, and reports whether the node stands for what is there now.
	Recheck(c request.Caller, n *inode.Node) (current bool, err error)
	DescriptorLocked(n *inode.Node) *origin.File
	HasCopyLocked(n *inode.Node, uid uint32) bool
	IsFillingLocked(n *inode.Node) bool
}

// Peers are the other nodes that are asked before the origin. An answer that is not ok is none.
type Peers interface {
	// SharesMetadata reports whether any of that caller's questions may be answered.
	SharesMetadata(c request.Caller) bool
	LookUp(c request.Caller, at inode.Dentry) (found Found, ok bool)
	List(c request.Caller, dir *inode.Node, earlier *inode.Listing) (_ *inode.Listing, asOf inode.Instant, ok bool)
	// Vouch reports whether a file is still the node's version, and the caller may read it.
	Vouch(c request.Caller, n *inode.Node) bool
}

// Found is what a peer or the origin has said of a name.
type Found struct {
	Attr origin.Attr
	Err  error
	AsOf inode.Instant // when it was asked
}

// Config is what a Store works with.
type Config struct {
	Lock       *journal.Lock
	Waiter     request.Waiter
	Nodes      *inode.Table
	Paths      *paths.Resolver
	Invalidate *invalidate.Invalidator
	Origin     *origin.Origin
	Files      OpenFiles
	Peers      Peers
	// IsStale reports whether an error means that the origin is down, and counts the old answer that is then given.
	IsStale func(error) bool
	// Show turns the origin's listing of a directory into the mount's.
	Show func(c request.Caller, dir *inode.Node, entries *inode.Lister)
}

// Store is a mount's metadata.
type Store struct {
	lock       *journal.Lock
	waiter     request.Waiter
	nodes      *inode.Table
	paths      *paths.Resolver
	invalidate *invalidate.Invalidator
	origin     *origin.Origin
	files      OpenFiles
	peers      Peers
	isStale    func(error) bool
	show       func(request.Caller, *inode.Node, *inode.Lister)

	// The lock guards these.
	fetching map[inode.Dentry]struct{} // the questions on their way; one with an empty name is for a listing
	streams  map[uint64]*stream
	readers  map[*inode.Node]int // how many streams each directory has
}

// New makes a store that knows what the table has.
func New(c Config) *Store {
	return &Store{
		lock: c.Lock, waiter: c.Waiter, nodes: c.Nodes, paths: c.Paths, invalidate: c.Invalidate, origin: c.Origin,
		files: c.Files, peers: c.Peers, isStale: c.IsStale, show: c.Show,
		fetching: map[inode.Dentry]struct{}{}, streams: map[uint64]*stream{}, readers: map[*inode.Node]int{},
	}
}
