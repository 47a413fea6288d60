package metadata

import (
	"errors"
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// lookupTry is one question to the origin about a name, and its answer.
type lookupTry struct {
	at     inode.Dentry
	known  *inode.Node // what the table had before
	saving bool        // that has a pending save, so the origin's name is still the old file's
	usable bool        // it may be served while the origin is down
	hasTTL bool        // the answer may serve later lookups
	start  inode.Instant

	attr  origin.Attr
	err   error
	stale bool // the origin is down, so the known node has to do
}

// Result gets a name's node, or nil if it is missing, inside a step. asked says whether that
// took a call to the origin.
type Result func(n *inode.Node, asked bool)

// Lookup finds the node at a name. With ENOENT, asOf is when the name was missing.
func (s *Store) Lookup(c request.Caller, at inode.Dentry, resultLocked Result) (asOf inode.Instant, err error) {
	if !at.Parent.IsDir() {
		return 0, syscall.ENOTDIR
	}
	for done := false; !done; {
		try := lookupTry{at: at}
		s.lock.Do(func() { done, err = s.answerFromTableLocked(c, &try, resultLocked) })
		if !done {
			done, err = s.answerFromOrigin(c.WithStale(try.usable), &try, resultLocked)
		}
		asOf = try.start
	}
	return asOf, err
}

// LookupQuicklyLocked is Lookup for a name that is fresh in the table, or known to be missing.
// For any other it is not done.
func (s *Store) LookupQuicklyLocked(c request.Caller, at inode.Dentry, resultLocked Result) (asOf inode.Instant, done bool, err error) {
	try := lookupTry{at: at}
	done, err = s.answerFromTableLocked(c, &try, resultLocked)
	return try.start, done, err
}

func (s *Store) answerFromTableLocked(c request.Caller, try *lookupTry, resultLocked Result) (done bool, err error) {
	n, dir := try.at.Child(), try.at.Parent
	try.hasTTL = s.nodes.TTLOf(dir) > 0
	if n == nil {
		// The right to list a directory does not include the right to search it.
		try.start, done = s.nodes.KnownMissing(try.at, c.UID)
		if !done || !c.As.Permits(dir.Attr(), unix.X_OK) {
			return false, nil
		}
		resultLocked(nil, false)
		return true, syscall.ENOENT
	}
	try.known = n
	try.saving = n.HasTempName()
	try.usable = n.UsableWhenStale() && s.nodes.RidesOutOutages()
	// A file may be fresh because it has a hard link in a trusted directory.
	if !s.nodes.Fresh(n) || !try.hasTTL && !n.IsDir() {
		return false, nil
	}
	s.nodes.Attach(n, try.at)
	resultLocked(n, false)
	return true, nil
}

func (s *Store) answerFromOrigin(c request.Caller, try *lookupTry, resultLocked Result) (done bool, err error) {
	if try.hasTTL {
		waited, fetched := s.BeginFetch(c, try.at)
		defer fetched()
		if waited {
			return false, nil
		}
	}
	s.ask(c, try)
	if try.err != nil && !try.stale && !origin.Missing(try.err) {
		return true, try.err
	}
	waitErr := s.waiter.Await(c, func() bool {
		if try.nameInFluxLocked() {
			return false
		}
		done, err = s.applyLocked(try, resultLocked)
		return true
	})
	if waitErr != nil && !errors.Is(waitErr, origin.ErrUnavailable) {
		return true, waitErr
	}
	return done, err
}

func (s *Store) ask(c request.Caller, try *lookupTry) {
	if found, ok := s.peers.LookUp(c, try.at); ok {
		try.attr, try.err, try.start = found.Attr, found.Err, found.AsOf
		return
	}
	try.start = s.nodes.Now()
	if try.saving {
		try.err = s.Refresh(c, try.known)
	} else {
		try.attr, try.err = s.paths.Stat(c, try.at)
	}
	try.stale = s.isStale(try.err)
}

// nameInFluxLocked reports whether the origin and the table disagree while a call is changing the name.
func (try *lookupTry) nameInFluxLocked() bool {
	n := try.at.Child()
	if n == nil || !n.Is(inode.NameLocked) || try.stale || try.saving {
		return false
	}
	return try.err != nil || !n.Attr().SameFile(try.attr)
}

// applyLocked enters an answer in the table. It is not done if the table has moved on since the question.
func (s *Store) applyLocked(try *lookupTry, resultLocked Result) (done bool, err error) {
	n := try.at.Child()
	renamedMeanwhile := n != try.known && (n == nil || n.AsOf() < try.start)
	saveBeganOrEnded := n != nil && try.saving != n.HasTempName()
	switch {
	case renamedMeanwhile || saveBeganOrEnded:
		return false, nil
	case n != nil && (try.stale || try.saving):
		resultLocked(n, true)
	case n != nil && try.err != nil && n.AsOf() > try.start: // It has been seen since it was missed.
		return false, nil
	case try.err != nil:
		s.nodes.Unlink(try.at)
		if try.hasTTL && errors.Is(try.err, syscall.ENOENT) {
			s.nodes.NoteMissing(try.at, try.start)
		}
		resultLocked(nil, true)
		return true, try.err
	default:
		n = s.nodes.Place(try.at, try.attr, try.start)
		resultLocked(n, true)
	}
	return true, nil
}

// Resolve looks a path up, a name at a time.
func (s *Store) Resolve(c request.Caller, path string) (*inode.Node, error) {
	n := s.nodes.Root()
	for name := range strings.SplitSeq(path, "/") {
		if name == ".." {
			return nil, syscall.EINVAL
		}
		if name == "." || name == "" {
			continue
		}
		if _, err := s.Lookup(c, inode.Dentry{Parent: n, Name: name}, func(found *inode.Node, _ bool) { n = found }); err != nil {
			return nil, err
		}
	}
	return n, nil
}

// Readlink asks the origin once for each node: a link cannot change, only be replaced.
func (s *Store) Readlink(c request.Caller, n *inode.Node) (target []byte, err error) {
	var at inode.Dentry
	s.lock.Do(func() { target, at = n.Target(), n.Dentry() })
	if target != nil {
		return target, nil
	}
	// If it has just been replaced, the link that has its name now is as good an answer.
	err = s.paths.WithDentry(c, at, func(path origin.Path) (err error) {
		target, err = s.origin.Readlink(c.Origin(), origin.Target{Path: path})
		return err
	})
	if err == nil {
		s.lock.Do(func() { n.SetTarget(target) })
	}
	return target, err
}

// DentryAt finds a path's directory, and asks the origin only if the table lacks or doubts it.
func (s *Store) DentryAt(c request.Caller, at string) (found inode.Dentry, err error) {
	var known bool
	s.lock.Do(func() {
		found = s.nodes.DentryAt(at)
		known = found.Parent != nil && !found.Parent.Is(inode.Expired)
	})
	if known {
		return found, nil
	}
	dir, err := s.Resolve(c, path.Dir(at))
	if err == nil && !dir.IsDir() {
		err = syscall.ENOTDIR
	}
	return inode.Dentry{Parent: dir, Name: path.Base(at)}, err
}
