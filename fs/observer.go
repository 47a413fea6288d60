package fs

import (
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/prefetch"
)

// observer tells the prefetcher what programs do. It never waits.
type observer struct {
	*core
	prefetcher *prefetch.Prefetcher
}

func (o *observer) useLocked(c caller, at dentry, missed bool) (use prefetch.Use, ok bool) {
	path, ok := at.Path("")
	if !ok || !o.policy.CachesData() {
		return use, false
	}
	return prefetch.Use{Path: path, As: c.As, DirSize: at.Parent.Attr().Size, Missed: missed}, true
}

// lookedUpLocked is for a lookup that has found a node, or with nil none.
func (o *observer) lookedUpLocked(c caller, at dentry, n *node, missed bool) {
	if o.config.TTL == 0 {
		return
	}
	if use, ok := o.useLocked(c, at, missed); ok {
		o.prefetcher.LookedUp(use, n != nil)
	}
}

// listed is for a program's listing of a directory.
func (o *observer) listed(c caller, dir *node, listing *inode.Listing) {
	var path string
	var ok bool
	o.lock.Do(func() { path, ok = o.paths.ofLocked(dir) })
	if ok && o.policy.CachesData() {
		o.prefetcher.Listed(path, c.As, listing)
	}
}

// openedLocked is for a reader's open, which may have had to ask the origin.
func (o *observer) openedLocked(c caller, n *node, askedOrigin bool) {
	content, size := n.Open.content, n.Attr().Size
	if content == nil && size > 0 {
		return
	}
	// At a TTL of zero every open asks the origin, and no prefetch can change that.
	missed := askedOrigin && o.config.TTL > 0 || content != nil && !content.Complete()
	if use, ok := o.useLocked(c, n.Dentry(), missed); ok {
		o.prefetcher.Opened(use, size)
	}
}

// readLocked is for a read of a cached file.
func (o *observer) readLocked(n *node, off, length int64) {
	if !o.prefetcher.WantsRead(off, length) {
		return
	}
	if path, ok := n.Dentry().Path(""); ok {
		o.prefetcher.Read(path, n.Attr().Size, off, length)
	}
}
