package fs

import (
	"cmp"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
)

// listener applies what the cache's other mounts tell this one.
type listener struct {
	*core
	files  *openFiles
	names  *names
	closes *pendingCloses
}

// hear applies a notice, if its path is in this mount.
func (l *listener) hear(notice Notice) {
	path, inside := l.paths.relative(notice.Path)
	if !inside || !l.policy.Shared() {
		return
	}
	l.peers.distrust()
	switch notice.Kind {
	case FileChanged:
		l.lock.Do(func() {
			n := cmp.Or(l.nodes.NodeAt(path), l.nodes.ByFileID(inode.FileID{Dev: notice.Dev, Ino: notice.Ino}))
			l.fileChangedLocked(n)
		})
	case NameChanged:
		l.lock.Do(func() { l.nameChangedLocked(path) })
	case Renamed:
		if newPath, inside := l.paths.relative(notice.NewPath); inside {
			l.lock.Do(func() { l.renamedLocked(path, newPath) })
		}
	case AboutToRemove:
		var n *node
		l.lock.Do(func() { n = l.nodes.NodeAt(path) })
		l.files.pinSource(l.self().allowStale(true), n)
	case LockWanted:
		l.closes.await(notifyPatience)
	case NoticesLost:
		l.expireTree(path, func(*node) {})
	}
}

func (l *listener) fileChangedLocked(n *node) {
	if n == nil || pendingSaveLocked(n) != nil {
		return
	}
	keepsItsVersion := n.Open != nil && n.Open.backing.inUse()
	if keepsItsVersion {
		for _, at := range n.Dentries() {
			l.dropNameLocked(at, invalidate.Briefly)
		}
		l.nodes.Retire(n)
		return
	}
	kernelKnows := n.Is(inode.Changed) && !n.IsDir()
	l.nodes.MarkChanged(n)
	if n.Open != nil {
		l.lock.After(func() { l.kernel.Pages(n.ID(), invalidate.Briefly) })
	} else if !kernelKnows {
		l.dropAttrLocked(n)
	}
}

func (l *listener) nameChangedLocked(path string) {
	at := l.nodes.DentryAt(path)
	if at.Parent == nil || path == "." {
		return
	}
	l.nodes.MarkNamesChanged(at.Parent)
	if n := at.Child(); n != nil { // The next lookup tells whether the name still leads to this node.
		l.nodes.Doubt(n)
		l.dropAttrLocked(n)
	}
	l.dropNameLocked(at, invalidate.Briefly)
}

// renamedLocked repeats a rename in the table, so that what is open here follows it.
func (l *listener) renamedLocked(from, to string) {
	rn := renaming{from: l.nodes.DentryAt(from), to: l.nodes.DentryAt(to)}
	rn.moved, rn.victim = rn.from.Child(), rn.to.Child()
	involvesSave := pendingSaveLocked(rn.moved) != nil || pendingSaveLocked(rn.victim) != nil
	if rn.moved != nil && rn.to.Parent != nil && !involvesSave {
		l.names.moveLocked(rn)
	}
}

// expireTree has the table and the kernel ask again about everything at and below a path. It also
// gives each node there to visitLocked.
func (co *core) expireTree(path string, visitLocked func(*node)) {
	var known []uint64
	var names []inode.Key
	co.lock.Do(func() {
		if at := co.nodes.DentryAt(path); at.Parent != nil && path != "." {
			names = append(names, at.Key())
		}
		for n := range co.nodes.Subtree(co.nodes.NodeAt(path)) {
			visitLocked(n)
			co.nodes.Expire(n)
			if !n.KnownToKernel() {
				continue
			}
			known = append(known, n.ID())
			for _, at := range n.Dentries() {
				if at.Parent != nil {
					names = append(names, at.Key())
				}
			}
		}
	})
	co.kernel.Many(known, names, invalidate.Fully)
	co.forgetMissingNames()
}
