package fs

import (
	"cmp"
	"errors"
	"syscall"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/internal/origin"
)

// versions keeps what the kernel and the table have of a file in step with the origin.
type versions struct {
	*core
	files *openFiles
}

// refresh brings a node's attributes up to date, as far as it still stands for the same file.
func (v *versions) refresh(c caller, n *node) error {
	var needless, usable, open bool
	v.lock.Do(func() {
		outOfReach := n.Is(inode.Removed) && n.Open.descriptorLocked() == nil
		needless = v.nodes.Fresh(n) || outOfReach
		open = n.Open != nil
		usable = n.UsableWhenStale() && (open || v.ridesOutOutages())
	})
	if needless {
		return nil
	}
	current, err := v.recheck(c.allowStale(usable), n)
	switch {
	case current || v.isStale(err):
		return nil
	case err != nil && !origin.Missing(err) && !errors.Is(err, syscall.ESTALE):
		return err
	}
	v.lock.Do(func() { v.invalidateLocked(n) })
	if open { // Its handles go on with the version that they have.
		return nil
	}
	return origin.ErrChanged
}

// recheck asks the origin about a node, and reports whether the node stands for what is there now.
func (v *versions) recheck(c caller, n *node) (current bool, err error) {
	var attr origin.Attr
	start := v.nodes.Now()
	err = v.paths.withTarget(c, n, func(t origin.Target) (err error) {
		attr, err = v.paths.statTarget(c, t)
		return err
	})
	if err != nil {
		return false, err
	}
	return v.follow(c, n, attr, start)
}

// follow decides what becomes of an open file that has changed in place elsewhere. If all that its
// readers were given is still there, they go on with the new version: it has only grown, say, or
// been touched. Otherwise it is an [edit].
func (v *versions) follow(c caller, n *node, attr origin.Attr, start inode.Instant) (followed bool, err error) {
	var change *comparison
	err = v.await(c, func() bool {
		if n.Open != nil && n.Open.comparing {
			return false
		}
		followed = v.nodes.Revalidate(n, attr, start)
		if !followed {
			change = v.beginComparisonLocked(n, attr)
		}
		if !followed && change == nil {
			v.invalidateLocked(n)
		}
		return true
	})
	if change == nil {
		return followed, err
	}
	same, err := change.run(c)
	v.lock.Do(func() {
		change.file.comparing = false
		v.lock.Wake()
		if err == nil {
			followed = v.endComparisonLocked(n, change, same, start)
		}
	})
	return followed, err
}

// beginComparisonLocked returns nil if the node's readers cannot follow, whatever the bytes are.
func (v *versions) beginComparisonLocked(n *node, attr origin.Attr) *comparison {
	f := n.Open
	if f == nil || f.content == nil || f.backing.inUse() || !n.Attr().SameFile(attr) {
		return nil
	}
	if f.edit != nil && f.edit.attr.SameVersion(attr) {
		return nil
	}
	f.comparing = true
	record := v.files.servedLocked(n)
	return &comparison{
		file: f, content: f.content, source: v.files.sourceLocked(n), old: n.Attr(), now: attr,
		samples: record.Samples(), proofs: record.Proofs(), servedNothing: record.Empty(),
	}
}

func (v *versions) endComparisonLocked(n *node, change *comparison, same bool, start inode.Instant) (followed bool) {
	if !n.Attr().SameVersion(change.old) { // A writer or a lock has moved the node on meanwhile.
		return same
	}
	record := v.files.servedLocked(n)
	if !same || change.needsProof() && !record.CoveredBy(change.proofs, change.old.Size) {
		edited := cmp.Or(change.file.edit, &edit{})
		edited.attr, edited.asOf = change.now, start
		change.file.edit = edited
		v.invalidateLocked(n)
		return false
	}
	v.nodes.SetVersion(n, change.now, start)
	// What the readers were given is part of the new version too.
	record.SetProofs(change.proofs)
	n.SetServedRecord(record)
	v.nodes.Set(n, inode.Served)
	v.lock.After(func() { v.kernel.Pages(n.ID(), invalidate.NoWait) })
	v.watchLocked(n)
	return true
}

// afterSync shows the readers of a file that has been synced what others have written.
func (v *versions) afterSync(c caller, n *node) {
	var file *origin.File
	v.lock.Do(func() {
		f := n.Open
		if v.policy.Shared() && f != nil && f.save == nil && f.hasReadersLocked() && !f.backing.inUse() {
			file = cmp.Or(f.descriptorLocked(), v.files.sourceLocked(n))
		}
	})
	if file != nil { // A file that is gone or out of reach has nothing new to show, and the sync has succeeded.
		_ = v.revalidate(c.allowStale(true), n, file)
	}
}

// revalidate is for a lock or an fsync, after which a program expects to see what others have
// written. file is a descriptor of the node's file.
func (v *versions) revalidate(c caller, n *node, file *origin.File) error {
	start := v.nodes.Now()
	attr, err := v.paths.statTarget(c, origin.Target{File: file})
	if err != nil {
		return err
	}
	var dropPages bool
	v.lock.Do(func() {
		f := n.Open
		if f == nil {
			return
		}
		if f.backing.inUse() {
			if !v.nodes.Revalidate(n, attr, start) {
				v.invalidateLocked(n)
				err = origin.ErrChanged
			}
			return
		}
		if start >= n.AsOf() {
			v.nodes.SetVersion(n, attr, start)
		}
		dropPages = n.Is(inode.StalePages)
		if dropPages && v.nodes.Settled(n) && !f.written {
			v.nodes.Clear(n, inode.StalePages)
		}
		f.watch.outdated = false
		v.watchLocked(n)
	})
	if dropPages {
		v.kernel.Pages(n.ID(), invalidate.Fully)
	}
	return err
}

// showSizeLocked comes before a reply that gives the kernel a node's size; see [invalidate.Kernel.Growth].
func (v *versions) showSizeLocked(n *node, size int64) {
	f := n.Open
	if f == nil || f.backing.inUse() || !v.policy.Shared() {
		return
	}
	if size <= f.pages.shownSize {
		f.pages.shownSize = size
		return
	}
	if v.origin.Down() != nil { // Each try would only be one more thread behind a read that hangs.
		return
	}
	stillTrue := func() (yes bool) {
		v.lock.Do(func() {
			yes = max(n.Attr().Size, shownAttrLocked(n).Size) >= size
			if yes {
				f.pages.shownSize = max(f.pages.shownSize, size)
			}
		})
		return yes
	}
	v.lock.After(func() { v.kernel.Growth(n.ID(), size, stillTrue) })
}
