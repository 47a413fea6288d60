package openfile

import (
	"cmp"

	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// Recheck asks the origin about a node, open or not, and reports whether the node stands for what is there now.
func (t *Table) Recheck(c request.Caller, n *inode.Node) (current bool, err error) {
	var attr origin.Attr
	start := t.nodes.Now()
	err = t.WithTarget(c, n, func(target origin.Target) (err error) {
		attr, err = t.paths.StatTarget(c, target)
		return err
	})
	if err != nil {
		return false, err
	}
	return t.follow(c, n, attr, start)
}

// follow decides what becomes of an open file that has changed in place elsewhere. If all that its
// readers were given is still there, they go on with the new version: it has only grown, say, or
// been touched. Otherwise it is an [edit].
func (t *Table) follow(c request.Caller, n *inode.Node, attr origin.Attr, start inode.Instant) (followed bool, err error) {
	var f *file
	var change *comparison
	err = t.waiter.Await(c, func() bool {
		f = t.fileOf(n)
		if f != nil && f.comparing {
			return false
		}
		followed = t.nodes.Revalidate(n, attr, start)
		switch {
		case followed:
		case f != nil && f.mayFollow(attr):
			change = t.beginComparison(f, attr)
		default:
			t.invalidate.NodeLocked(n)
		}
		return true
	})
	if change == nil {
		return followed, err
	}
	same, err := change.run(c)
	t.lock.Do(func() {
		f.comparing = false
		t.lock.Wake()
		if err == nil {
			followed = t.endComparison(f, change, same, start)
		}
	})
	return followed, err
}

// mayFollow reports whether it depends on the bytes whether a file's readers can go on with that version.
func (f *file) mayFollow(attr origin.Attr) bool {
	refusedBefore := f.state == edited && f.edit.attr.SameVersion(attr)
	return f.state.keepsVersion() && f.node.Attr().SameFile(attr) && !refusedBefore
}

func (t *Table) beginComparison(f *file, attr origin.Attr) *comparison {
	f.comparing = true
	record := t.servedOf(f.node)
	return &comparison{
		content: f.content, source: t.sourceOf(f), old: f.node.Attr(), now: attr,
		samples: record.Samples(), proofs: record.Proofs(), servedNothing: record.Empty(),
	}
}

func (t *Table) endComparison(f *file, change *comparison, same bool, start inode.Instant) (followed bool) {
	n := f.node
	if !n.Attr().SameVersion(change.old) { // A writer or a lock has moved the node on meanwhile.
		return same
	}
	if f.content != change.content { // It has been closed or changed through this cache, which ends the promise.
		return t.nodes.Revalidate(n, change.now, start)
	}
	record := t.servedOf(n)
	if !same || change.needsProof() && !record.CoveredBy(change.proofs, change.old.Size) {
		t.enter(f, edited)
		f.edit = cmp.Or(f.edit, &edit{})
		f.edit.attr, f.edit.asOf = change.now, start
		t.invalidate.NodeLocked(n)
		return false
	}
	t.nodes.SetVersion(n, change.now, start)
	// What the readers were given is part of the new version too.
	record.SetProofs(change.proofs)
	t.served[n] = record
	t.nodes.Mark(n, wasServed)
	t.lock.After(func() { t.DropPages(n, device.NoWait) })
	t.watch(f)
	return true
}

// AfterSync shows the readers of a file that has been synced what others have written.
func (t *Table) AfterSync(c request.Caller, n *inode.Node) {
	var open *origin.File
	t.lock.Do(func() {
		if f := t.fileOf(n); f != nil && t.seesOthersWrites(f) {
			open = cmp.Or(f.descriptor(), t.sourceOf(f))
		}
	})
	if open != nil { // A file that is gone or out of reach has nothing new to show, and the sync has succeeded.
		_ = t.Revalidate(c.WithStale(true), n, open)
	}
}

// seesOthersWrites reports whether a file has readers to whom a write made elsewhere can be shown.
func (t *Table) seesOthersWrites(f *file) bool {
	return t.policy.Shared() && !f.state.isSave() && !f.state.isSnapshot() && f.hasReaders()
}

// Revalidate is for a lock or an fsync, after which a program expects to see what others have
// written. open is a descriptor of the node's file.
func (t *Table) Revalidate(c request.Caller, n *inode.Node, open *origin.File) error {
	start := t.nodes.Now()
	attr, err := t.paths.StatTarget(c, origin.Target{File: open})
	if err != nil {
		return err
	}
	var stale bool
	t.lock.Do(func() {
		f := t.fileOf(n)
		if f == nil {
			return
		}
		if f.state.isSnapshot() {
			if !t.nodes.Revalidate(n, attr, start) {
				t.invalidate.NodeLocked(n)
				err = origin.ErrChanged
			}
			return
		}
		if start >= n.AsOf() {
			t.nodes.SetVersion(n, attr, start)
		}
		stale = n.HasMark(stalePages)
		if stale && t.nodes.Settled(n) && !f.state.isWritten() {
			t.nodes.Unmark(n, stalePages)
		}
		f.watch.outdated = false
		t.watch(f)
	})
	if stale {
		t.DropPages(n, device.Fully)
	}
	return err
}
