package fs

import (
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/prefetch"
	"stagefs/fs/internal/request"
)

// observer tells the prefetcher what programs do. It never waits.
type observer struct {
	prefetcher *prefetch.Prefetcher
	enabled    bool // the mount caches data
	nodes      *inode.Table
}

func (o *observer) useLocked(c request.Caller, at inode.Dentry, missed bool) (use prefetch.Use, ok bool) {
	path, ok := at.Path("")
	if !ok || !o.enabled {
		return use, false
	}
	return prefetch.Use{Path: path, As: c.As, DirSize: at.Parent.Attr().Size, Missed: missed}, true
}

// lookedUpLocked is for a lookup that has found a node, or with nil none.
func (o *observer) lookedUpLocked(c request.Caller, at inode.Dentry, n *inode.Node, missed bool) {
	if o.nodes.TTLOf(at.Parent) == 0 {
		return
	}
	if use, ok := o.useLocked(c, at, missed); ok {
		o.prefetcher.LookedUp(use, n != nil)
	}
}

// listed is for a program's listing of the directory at a path.
func (o *observer) listed(c request.Caller, path string, listing *inode.Listing) {
	if o.enabled {
		o.prefetcher.Listed(path, c.As, listing)
	}
}

// openedLocked is for a reader's open, which may have had to ask the origin.
func (o *observer) openedLocked(c request.Caller, n *inode.Node, askedOrigin, filled bool) {
	// At a TTL of zero every open asks the origin, and no prefetch can change that.
	missed := askedOrigin && o.nodes.TTLOf(n) > 0 || !filled
	if use, ok := o.useLocked(c, n.Dentry(), missed); ok {
		o.prefetcher.Opened(use, n.Attr().Size)
	}
}

// readLocked is for a read of a cached file.
func (o *observer) readLocked(n *inode.Node, off, length int64) {
	if !o.prefetcher.WantsRead(off, length) {
		return
	}
	if path, ok := n.Dentry().Path(""); ok {
		o.prefetcher.Read(path, n.Attr().Size, off, length)
	}
}
