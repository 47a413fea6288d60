package fs

import (
	"errors"
	"path"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// lookups answers the requests that resolve a path.
type lookups struct {
	*core
	attributes *attributes
	versions   *versions
	retries    *retries
	fetching   *fetching
	observer   *observer
}

func (l *lookups) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return l.serve(in, func(r request) error {
		at := dentry{Parent: r.node, Name: name}
		asOf, err := l.lookup(r.caller, at, l.replyTo(r.caller, at, out))
		if errors.Is(err, syscall.ENOENT) && l.replyMissing(at, asOf, out) {
			return nil
		}
		return err
	})
}

// replyTo returns what gives the result of a program's lookup to the kernel.
func (l *lookups) replyTo(c caller, at dentry, out *fuse.EntryOut) lookupResult {
	return func(n *node, asked bool) {
		l.observer.lookedUpLocked(c, at, n, asked)
		l.paths.lookedUpLocked(at, n)
		if n != nil {
			l.attributes.fillEntryLocked(n, out)
		}
	}
}

// replyMissing makes the reply a negative dentry, and reports whether the kernel may keep one.
func (l *lookups) replyMissing(at dentry, asOf inode.Instant, out *fuse.EntryOut) (may bool) {
	may = l.config.TTL > 0
	if may && l.policy.OriginLocks { // Taking a lock will have to undo it.
		l.lock.Do(func() { may = l.nodes.Negative.Add(at.Key()) })
	}
	if may {
		out.SetEntryTimeout(l.nodes.Remaining(asOf))
	}
	return may
}

// lookupTry is one question to the origin about a name, and its answer.
type lookupTry struct {
	at     dentry
	known  *node // what the table had before
	saving bool  // that has a pending save, so the origin's name is still the old file's
	usable bool  // it may be served while the origin is down
	start  inode.Instant

	attr  origin.Attr
	err   error
	stale bool // the origin is down, so the known node has to do
}

// lookupResult gets a name's node, or nil if it is missing, inside a step. asked says whether that
// took a call to the origin.
type lookupResult func(n *node, asked bool)

// lookup finds the node at a name. With ENOENT, asOf is when the name was missing.
func (l *lookups) lookup(c caller, at dentry, resultLocked lookupResult) (asOf inode.Instant, err error) {
	if !at.Parent.IsDir() {
		return 0, syscall.ENOTDIR
	}
	for done := false; !done; {
		try := lookupTry{at: at}
		l.lock.Do(func() { done, err = l.answerFromTableLocked(c, &try, resultLocked) })
		if !done {
			done, err = l.answerFromOrigin(c.allowStale(try.usable), &try, resultLocked)
		}
		asOf = try.start
	}
	return asOf, err
}

func (l *lookups) answerFromTableLocked(c caller, try *lookupTry, resultLocked lookupResult) (done bool, err error) {
	n, dir := try.at.Child(), try.at.Parent
	if n == nil {
		// The right to list a directory does not include the right to search it.
		try.start, done = l.nodes.KnownMissing(try.at, c.uid)
		if !done || !c.As.Permits(dir.Attr(), unix.X_OK) {
			return false, nil
		}
		resultLocked(nil, false)
		return true, syscall.ENOENT
	}
	try.known = n
	try.saving = pendingSaveLocked(n) != nil
	try.usable = n.UsableWhenStale() && l.ridesOutOutages()
	if !l.nodes.Fresh(n) {
		return false, nil
	}
	l.nodes.Attach(n, try.at)
	resultLocked(n, false)
	return true, nil
}

func (l *lookups) answerFromOrigin(c caller, try *lookupTry, resultLocked lookupResult) (done bool, err error) {
	if l.config.TTL > 0 {
		waited, fetched := l.fetching.begin(c, try.at)
		defer fetched()
		if waited {
			return false, nil
		}
	}
	l.ask(c, try)
	if try.err != nil && !try.stale && !origin.Missing(try.err) {
		return true, try.err
	}
	waitErr := l.await(c, func() bool {
		if try.nameInFluxLocked() {
			return false
		}
		done, err = l.applyLocked(try, resultLocked)
		return true
	})
	if waitErr != nil && !errors.Is(waitErr, origin.ErrUnavailable) {
		return true, waitErr
	}
	return done, err
}

func (l *lookups) ask(c caller, try *lookupTry) {
	if l.peers.lookUp(c, try) {
		return
	}
	try.start = l.nodes.Now()
	if try.saving {
		try.err = l.versions.refresh(c, try.known)
	} else {
		try.attr, try.err = l.paths.stat(c, try.at)
	}
	try.stale = l.isStale(try.err)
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
func (l *lookups) applyLocked(try *lookupTry, resultLocked lookupResult) (done bool, err error) {
	n := try.at.Child()
	renamedMeanwhile := n != try.known && (n == nil || n.AsOf() < try.start)
	saveBeganOrEnded := n != nil && try.saving != (pendingSaveLocked(n) != nil)
	switch {
	case renamedMeanwhile || saveBeganOrEnded:
		return false, nil
	case n != nil && (try.stale || try.saving):
		resultLocked(n, true)
	case n != nil && try.err != nil && n.AsOf() > try.start: // It has been seen since it was missed.
		return false, nil
	case try.err != nil:
		l.nodes.Unlink(try.at)
		if l.config.TTL > 0 && errors.Is(try.err, syscall.ENOENT) {
			l.nodes.NoteMissing(try.at, try.start)
		}
		resultLocked(nil, true)
		return true, try.err
	default:
		n = l.nodes.Place(try.at, try.attr, try.start)
		resultLocked(n, true)
	}
	return true, nil
}

// resolve looks a path up, a name at a time.
func (l *lookups) resolve(c caller, path string) (*node, error) {
	n := l.nodes.Root()
	for name := range strings.SplitSeq(path, "/") {
		if name == ".." {
			return nil, syscall.EINVAL
		}
		if name == "." || name == "" {
			continue
		}
		if _, err := l.lookup(c, dentry{Parent: n, Name: name}, func(found *node, _ bool) { n = found }); err != nil {
			return nil, err
		}
	}
	return n, nil
}

// Readlink asks the origin once for each node: a link cannot change, only be replaced.
func (l *lookups) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, code fuse.Status) {
	code = l.serve(in, func(r request) (err error) {
		lastTry := l.retries.isLastTry(r)
		target, err = l.readlink(r.caller, r.node)
		if origin.Missing(err) && !lastTry {
			l.lock.Do(func() { err = l.retries.refuseLocked(r) })
		}
		if err == nil {
			l.countIfEscaping(r.node, string(target))
		}
		return err
	})
	return target, code
}

func (l *lookups) readlink(c caller, n *node) (target []byte, err error) {
	var at dentry
	l.lock.Do(func() { target, at = n.Target(), n.Dentry() })
	if target != nil {
		return target, nil
	}
	// If it has just been replaced, the link that has its name now is as good an answer.
	err = l.paths.withDentry(c, at, func(path origin.Path) (err error) {
		target, err = l.origin.Readlink(c.Caller, origin.Target{Path: path})
		return err
	})
	if err == nil {
		l.lock.Do(func() { n.SetTarget(target) })
	}
	return target, err
}

func (l *lookups) countIfEscaping(link *node, target string) {
	var first bool
	l.lock.Do(func() { first = link.MarkFollowed() })
	if !first || !l.policy.CachesData() {
		return
	}
	if !path.IsAbs(target) {
		target = path.Join(path.Dir(l.paths.describe(link)), target)
	}
	if !l.config.Group.shows(path.Clean(target)) {
		l.counts.escapingLinks.Add(1)
		l.lock.Do(func() { l.counts.linkTargets.add(path.Clean(target)) })
	}
}
