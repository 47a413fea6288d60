// Package invalidate makes the table of nodes and the kernel give up the same things together.
package invalidate

import (
	"sync/atomic"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
)

// Notifier is what an Invalidator needs of the kernel.
type Notifier interface {
	Attr(node uint64)
	Name(name inode.Key, wait device.Wait)
	Many(nodes []uint64, names []inode.Key, wait device.Wait)
}

// Invalidator makes the table of nodes and the kernel give up the same things together.
type Invalidator struct {
	lock   *journal.Lock
	nodes  *inode.Table
	kernel Notifier

	lastChange atomic.Int64 // an [inode.Instant]
}

// NewInvalidator works on that table, which that lock guards.
func NewInvalidator(lock *journal.Lock, nodes *inode.Table, kernel Notifier) *Invalidator {
	return &Invalidator{lock: lock, nodes: nodes, kernel: kernel}
}

// NoteChange is for any news of a change. Other nodes may not have heard it, and must not undo it.
func (inv *Invalidator) NoteChange() { inv.lastChange.Store(int64(inv.nodes.Now())) }

// LastChange is when the mount last had such news.
func (inv *Invalidator) LastChange() inode.Instant { return inode.Instant(inv.lastChange.Load()) }

// AttrLocked has the kernel ask again for a node's attributes, once the step has ended.
func (inv *Invalidator) AttrLocked(n *inode.Node) { inv.lock.After(func() { inv.kernel.Attr(n.ID()) }) }

// NameLocked has the kernel look a name up again, once the step has ended.
func (inv *Invalidator) NameLocked(at inode.Dentry, wait device.Wait) {
	if at.Parent != nil {
		inv.lock.After(func() { inv.kernel.Name(at.Key(), wait) })
	}
}

// NodeLocked gives up a node whose file has changed elsewhere, so that its name gets a new one.
func (inv *Invalidator) NodeLocked(n *inode.Node) {
	inv.NoteChange()
	if n.Is(inode.Named) && n != inv.nodes.Root() {
		inv.NameLocked(n.Dentry(), device.NoWait)
		inv.nodes.Retire(n)
	}
}

// Missing is for a call that has found a name which the table or the kernel took to be missing.
// A program that gets EEXIST expects its next look to find the name.
func (inv *Invalidator) Missing(at inode.Dentry) {
	inv.lock.Do(func() {
		inv.nodes.MarkNamesChanged(at.Parent)
		if inv.nodes.LongestTTL() > 0 {
			inv.NameLocked(at, device.NoWait)
		}
	})
}

// Name is for a name that the mount has made or removed by itself, with no request from the kernel.
func (inv *Invalidator) Name(at inode.Dentry) {
	inv.Missing(at)
	inv.lock.Do(func() {
		if n := at.Child(); n != nil {
			inv.nodes.Doubt(n)
		}
	})
}

// MissingNames makes the mount look again for every name that it has found missing.
func (inv *Invalidator) MissingNames() {
	var names []inode.Key
	inv.lock.Do(func() { names = inv.nodes.DistrustNames() })
	inv.kernel.Many(nil, names, device.Fully)
}

// Tree has everything at and below a path asked for again. It also gives each node there to visitLocked.
func (inv *Invalidator) Tree(path string, visitLocked func(*inode.Node)) {
	var known []uint64
	var names []inode.Key
	inv.lock.Do(func() {
		if at := inv.nodes.DentryAt(path); at.Parent != nil && path != "." {
			names = append(names, at.Key())
		}
		for n := range inv.nodes.Subtree(inv.nodes.NodeAt(path)) {
			visitLocked(n)
			inv.nodes.Expire(n)
			if !n.KnownToKernel() {
				continue
			}
			known = append(known, n.ID())
			// Before Linux 6.2, dropping a directory's name detaches the mounts below it. A directory that
			// has been replaced gives ESTALE instead, and is then looked up again.
			if n.IsDir() {
				continue
			}
			for _, at := range n.Dentries() {
				if at.Parent != nil {
					names = append(names, at.Key())
				}
			}
		}
	})
	inv.kernel.Many(known, names, device.Fully)
	inv.MissingNames()
}
