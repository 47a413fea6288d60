package metadata

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// Refresh brings a node's attributes up to date, as far as it still stands for the same file.
func (s *Store) Refresh(c request.Caller, n *inode.Node) error {
	var needless, usable, open bool
	s.lock.Do(func() {
		outOfReach := n.Is(inode.Removed) && s.files.DescriptorLocked(n) == nil
		needless = s.nodes.Fresh(n) || outOfReach
		open = n.Is(inode.Open)
		usable = n.UsableWhenStale() && (open || s.nodes.RidesOutOutages())
	})
	if needless {
		return nil
	}
	current, err := s.files.Recheck(c.WithStale(usable), n)
	switch {
	case current || s.isStale(err):
		return nil
	case err != nil && !origin.Missing(err) && !errors.Is(err, syscall.ESTALE):
		return err
	}
	s.lock.Do(func() { s.invalidate.NodeLocked(n) })
	if open { // Its handles go on with the version that they have.
		return nil
	}
	return origin.ErrChanged
}

// Validate opens a node's file on the origin, which checks both its version and the caller's
// right. It opens nothing if a whole copy can be trusted, or has to be, or if a peer vouches for the file.
func (s *Store) Validate(c request.Caller, n *inode.Node) (opened origin.Opened, err error) {
	s.awaitIdle(c, n.Dentry)
	var cached, trusted, filling bool
	var known origin.Attr
	var removed *origin.File
	s.lock.Do(func() {
		known = n.Attr()
		cached = s.files.HasCopyLocked(n, c.UID)
		trusted = cached && s.nodes.Fresh(n) && n.Is(inode.Named)
		filling = !cached && s.files.IsFillingLocked(n) && n.ReadableBy(c.UID) && n.Is(inode.Named)
		if n.Is(inode.Removed) { // It is being opened through /proc.
			removed = s.files.DescriptorLocked(n)
		}
	})
	if trusted || s.peers.Vouch(c, n) {
		return opened, nil
	}
	c = c.WithStale(cached && s.nodes.RidesOutOutages())
	if removed != nil {
		return s.origin.Open(c.Origin(), origin.Target{File: removed}, unix.O_RDONLY, origin.Mode{})
	}
	err = s.paths.WithNode(c, n, func(path origin.Path) (err error) {
		// On some origins an open would throw away what the fetches in progress have just received.
		if filling && s.origin.StillIs(c.WithStale(true).Origin(), path, known) {
			return nil
		}
		opened, err = s.origin.Open(c.Origin(), origin.Target{Path: path}, unix.O_RDONLY, origin.Mode{})
		return err
	})
	if s.isStale(err) {
		err = nil
	}
	return opened, err
}

// Access is access(2) on a node.
func (s *Store) Access(c request.Caller, n *inode.Node, mask uint32) error {
	var attr origin.Attr
	var open *origin.File
	var granted, hasAttr bool
	s.lock.Do(func() {
		attr, hasAttr, open = n.Attr(), n.HasAttr(), s.files.DescriptorLocked(n)
		known := mask == unix.F_OK || mask == unix.R_OK && n.ReadableBy(c.UID)
		granted = known && s.nodes.Fresh(n)
	})
	if granted {
		return nil
	}
	c = c.WithStale(hasAttr && s.nodes.RidesOutOutages())
	err := s.paths.WithTarget(c, n, open, func(t origin.Target) error { return s.origin.Access(c.Origin(), t, mask) })
	if err == nil && mask == unix.X_OK && n.IsDir() { // This is all that chdir asks.
		s.paths.Enter(c.WithStale(false), n)
	}
	if !s.isStale(err) {
		return err
	}
	if !c.As.Permits(attr, mask) {
		return syscall.EACCES
	}
	return nil
}

// EnterLocked puts a file that the kernel has not asked for in the table. It returns nil if the
// table has newer news, or a program is busy with the name.
func (s *Store) EnterLocked(at inode.Dentry, attr origin.Attr, start inode.Instant) *inode.Node {
	_, reachable := at.Path("")
	if !reachable || !attr.IsRegular() || s.nodes.Get(at.Parent.ID()) == nil {
		return nil
	}
	if known := at.Child(); known != nil {
		outdated := !known.Attr().SameVersion(attr)
		if known.Is(inode.NameLocked) || known.HasTempName() || outdated && known.Is(inode.Open) {
			return nil
		}
		if outdated && known.KnownToKernel() { // The kernel has to be told.
			s.invalidate.NodeLocked(known)
		}
	}
	n := s.nodes.Place(at, attr, start)
	if at.Parent.NamesChangedAt() > start {
		s.nodes.Expire(n)
	}
	if !n.Attr().SameVersion(attr) {
		return nil
	}
	return n
}
