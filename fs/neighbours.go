package fs

import "stagefs/internal/origin"

// neighbours tells the cache and its other mounts of this mount's changes.
type neighbours struct {
	*core
	backups *backups
}

func (ns *neighbours) tell(notice Notice) {
	if ns.policy.Shared() {
		ns.config.Group.tellOthers(notice)
	}
}

// fileChangedLocked drops the copy of a file whose data or attributes have changed, and tells the others.
func (ns *neighbours) fileChangedLocked(n *node) {
	mayHaveCopy := ns.policy.CachesData() && n.Attr().IsRegular() && pendingSaveLocked(n) == nil
	if path, ok := ns.paths.absoluteOfLocked(n); ok && mayHaveCopy {
		ns.lock.After(func() { ns.cache.Forget(path) })
	}
	ns.tellOfFileLocked(n)
}

// tellOfFileLocked is fileChangedLocked for a file that has no copy any more.
func (ns *neighbours) tellOfFileLocked(n *node) {
	if !ns.policy.Shared() || pendingSaveLocked(n) != nil {
		return
	}
	path, ok := ns.paths.ofLocked(n)
	if !ok {
		return
	}
	notice := Notice{Kind: FileChanged, Path: ns.paths.absolute(path), Dev: n.Attr().Dev, Ino: n.Attr().Ino}
	ns.lock.After(func() { ns.tell(notice) })
}

// nameChangedLocked books that a name now leads to something else, or to nothing.
func (ns *neighbours) nameChangedLocked(at dentry) {
	ns.nodes.MarkNamesChanged(at.Parent)
	path, ok := at.Path("")
	if !ok || !ns.policy.Shared() {
		return
	}
	ns.backups.takenOverLocked(at)
	ns.lock.After(func() {
		ns.cache.Forget(ns.paths.absolute(path))
		ns.tell(Notice{Kind: NameChanged, Path: ns.paths.absolute(path)})
	})
}

// nameMadeLocked returns the node for a name that this mount has just made.
func (ns *neighbours) nameMadeLocked(at dentry, attr origin.Attr) *node {
	if old := at.Child(); old != nil && !old.Attr().SameFile(attr) {
		ns.nodes.Unlink(at)
	}
	ns.nameChangedLocked(at)
	return ns.nodes.Place(at, attr, ns.nodes.Now())
}
