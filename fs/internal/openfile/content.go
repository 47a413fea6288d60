package openfile

import (
	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/served"
)

// An open file's content is its reader in the cache.

// contentOf returns a file's content, or nil while its reads must go to the origin.
func (t *Table) contentOf(f *file) *cache.Reader {
	n := f.node
	if f.content != nil || f.state.isWritten() || f.state == closed || n.Attr().Size == 0 || !t.policy.CachesData() {
		return f.content
	}
	path, ok := t.paths.AbsoluteOfLocked(n)
	if !ok || !t.CacheableLocked(n, path) {
		return nil
	}
	source := fetcher{table: t, file: f, path: path, from: t.sourceOf(f), as: f.as, want: n.Version()}
	f.content = t.cache.Open(path, source.want, source)
	t.apply(f, onCopyOpened)
	return f.content
}

func (t *Table) closeContent(f *file) {
	if f.content != nil {
		t.lock.After(f.content.Close)
		f.content = nil
	}
}

// CacheableLocked reports whether the file at an absolute path has rested for long enough. One that
// has a copy must have, whatever an origin's clock that runs ahead makes it look like.
func (t *Table) CacheableLocked(n *inode.Node, path string) bool {
	if t.cachesOnlyWhileOpen(n) && !n.Is(inode.Open) {
		return false
	}
	if t.nodes.SettlesIn(n) > 0 && t.cache.Has(path, n.Version()) {
		t.nodes.MarkSettled(n)
	}
	return t.nodes.Settled(n)
}

// cachesOnlyWhileOpen reports whether a copy is of no use to a later open. At a TTL of zero that
// has to give the file's present bytes, and on sshfs no attribute shows that a copy still has those.
func (t *Table) cachesOnlyWhileOpen(n *inode.Node) bool {
	return t.origin.IsSSHFS() && t.nodes.TTLOf(n) == 0
}

// dropUnprovable is for a node's first handle, which must not get what was cached before it.
func (t *Table) dropUnprovable(n *inode.Node) {
	if !t.cachesOnlyWhileOpen(n) {
		return
	}
	t.markPagesStale(n)
	if path, ok := t.paths.AbsoluteOfLocked(n); ok {
		t.lock.After(func() { t.cache.Forget(path) })
	}
}

// HasCopyLocked reports whether all of a node's version is cached, and that user has been let open it.
func (t *Table) HasCopyLocked(n *inode.Node, uid uint32) bool {
	if !n.ReadableBy(uid) {
		return false
	}
	path, ok := t.paths.AbsoluteOfLocked(n)
	return ok && t.CacheableLocked(n, path) && (n.Attr().Size == 0 || t.cache.Has(path, n.Version()))
}

// IsFillingLocked reports whether a node's readers are fetching its version through an open descriptor.
func (t *Table) IsFillingLocked(n *inode.Node) bool {
	f := t.fileOf(n)
	return f != nil && f.content != nil && f.descriptor() != nil
}

// loadCopy has the cache find out what it holds of a node, for the methods above.
func (t *Table) loadCopy(n *inode.Node) {
	var path string
	var ok bool
	t.lock.Do(func() {
		path, ok = t.paths.AbsoluteOfLocked(n)
		if !n.Is(inode.Open) {
			t.dropUnprovable(n)
		}
	})
	if ok && t.policy.CachesData() {
		t.cache.Load(path)
	}
}

// servedOf returns the record of what the kernel has been given of a node's version.
func (t *Table) servedOf(n *inode.Node) *served.Record {
	if t.served[n] == nil {
		t.served[n] = served.New(n.HasMark(wasServed))
		t.nodes.Mark(n, wasServed)
	}
	return t.served[n]
}
