package neighbours

import (
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/kind"
	"stagefs/fs/internal/paths"
	"stagefs/internal/service/control"
)

// Cache is the mount's own view of the cache.
type Cache interface{ Forget(path string) }

// Teller tells the cache and its other mounts of one mount's changes.
type Teller struct {
	lock   *journal.Lock
	nodes  *inode.Table
	paths  *paths.Resolver
	cache  Cache
	relay  Relay
	policy kind.Policy
}

// NewTeller needs no relay for a mount that is not shared.
func NewTeller(lock *journal.Lock, nodes *inode.Table, paths *paths.Resolver, cache Cache, relay Relay, policy kind.Policy) *Teller {
	return &Teller{lock: lock, nodes: nodes, paths: paths, cache: cache, relay: relay, policy: policy}
}

// Tell gives a notice to the other mounts that show its path.
func (t *Teller) Tell(notice control.Notice) {
	if t.policy.Shared() && t.relay.Shows(notice.Path) {
		t.relay.Broadcast(notice)
	}
}

// FileChangedLocked drops the copy of a file whose data or attributes have changed, and tells the others.
func (t *Teller) FileChangedLocked(n *inode.Node) {
	mayHaveCopy := t.policy.CachesData() && n.Attr().IsRegular() && !n.HasTempName()
	if path, ok := t.paths.AbsoluteOfLocked(n); ok && mayHaveCopy {
		t.lock.After(func() { t.cache.Forget(path) })
	}
	t.TellOfFileLocked(n)
}

// TellOfFileLocked is FileChangedLocked for a file that has no copy any more.
func (t *Teller) TellOfFileLocked(n *inode.Node) {
	if !t.policy.Shared() || n.HasTempName() {
		return
	}
	path, ok := t.paths.OfLocked(n)
	if !ok {
		return
	}
	notice := control.Notice{Kind: control.FileChanged, Path: t.paths.Absolute(path), Dev: n.Attr().Dev, Ino: n.Attr().Ino}
	t.lock.After(func() { t.Tell(notice) })
}

// NameChangedLocked books that a name now leads to something else, or to nothing.
func (t *Teller) NameChangedLocked(at inode.Dentry) {
	t.nodes.MarkNamesChanged(at.Parent)
	path, ok := at.Path("")
	if !ok || !t.policy.Shared() {
		return
	}
	t.lock.After(func() {
		t.cache.Forget(t.paths.Absolute(path))
		t.Tell(control.Notice{Kind: control.NameChanged, Path: t.paths.Absolute(path)})
	})
}
