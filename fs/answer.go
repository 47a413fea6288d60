package fs

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// errRefused sends the peer to the origin, which knows the reason if there is one.
var errRefused = errors.New("no answer here")

// Answer answers a peer's question from the cache, or else from the origin. It follows no symbolic
// link, and gives nothing that the mount's own user could not read.
func (m *Mount) Answer(q Question) (answer []byte, err error) {
	if m.peers == nil || m.isStopping() || !q.isValid() {
		return nil, errRefused
	}
	<-m.cache.Ready()
	a := answering{prefetchTree: m.tree, sources: &m.lent, caller: m.self().allowStale(true)}
	// The directories on the way may be asked of their owners. The question itself is never passed on.
	a.caller.forPeer = true
	switch q.Kind {
	case AskData:
		answer, err = a.data(q)
	case AskAttr:
		answer, err = a.attr(q.Path)
	case AskListing:
		answer, err = a.listing(q.Path)
	case AskReadable, AskSmallFile:
		answer, err = a.file(q.Path, q.Kind == AskSmallFile)
	default:
		err = errRefused
	}
	if len(answer) > MaxAnswer {
		return nil, errRefused
	}
	return answer, err
}

// answering is the work on one of a peer's questions.
type answering struct {
	*prefetchTree
	sources *lentSources
	caller  caller
}

// named is what the table has at a name.
type named struct {
	at   dentry
	attr origin.Attr
	asOf inode.Instant
}

// find looks a path up. With ENOENT and a parent, its last name is missing.
func (a answering) find(path string) (found named, err error) {
	at, err := a.dentryAt(a.self().allowStale(true), path)
	if err != nil {
		return named{}, errRefused
	}
	found.at = at
	missingAsOf, err := a.lookups.lookup(a.caller, at, func(n *node, _ bool) {
		if n != nil {
			found.attr, found.asOf = n.Attr(), n.AsOf()
		}
	})
	if err != nil {
		found.asOf = missingAsOf
	}
	return found, err
}

// encode completes a head with what was learnt in a directory, and when.
func (a answering) encode(head answerHead, dir *node, asOf inode.Instant, body []byte) ([]byte, error) {
	var attr origin.Attr
	a.lock.Do(func() { attr = dir.Attr() })
	head.Age, head.Directory = a.nodes.Now()-asOf, versionOf(attr)
	isMountPoint := head.Attr != origin.Attr{} && head.Attr.Dev != attr.Dev
	if isMountPoint || !a.origin.IsRootDevice(attr.Dev) {
		return nil, errRefused
	}
	return head.encode(body), nil
}

func (a answering) attr(path string) ([]byte, error) {
	found, err := a.find(path)
	missing := errors.Is(err, syscall.ENOENT)
	if err != nil && !missing {
		return nil, err
	}
	return a.encode(answerHead{Attr: found.attr, Missing: missing}, found.at.Parent, found.asOf, nil)
}

func (a answering) listing(path string) ([]byte, error) {
	dir, err := a.lookups.resolve(a.self().allowStale(true), path)
	if err != nil || !dir.IsDir() {
		return nil, errRefused
	}
	listing, err := a.directories.list(a.caller, dir, nil)
	if err != nil {
		return nil, err
	}
	var asOf inode.Instant
	a.lock.Do(func() { asOf = listing.AsOf() })
	return a.encode(answerHead{Partial: listing.Partial}, dir, asOf, encodeListing(listing))
}

func (a answering) file(path string, withBytes bool) ([]byte, error) {
	found, err := a.find(path)
	if err != nil || withBytes && (found.attr.Size > cache.ChunkSize || found.attr.MayBeOnTape()) {
		return nil, errRefused
	}
	// Until the bytes are cached, this node's own readers wait instead of opening the file too.
	_, fetched := a.fetching.begin(a.caller, found.at)
	defer fetched()
	found, source, done, err := a.open(found, path)
	if err != nil {
		return nil, err
	}
	defer done()
	var body []byte
	if withBytes && found.attr.Size > 0 {
		body, err = a.read(found, path, source, 0, min(found.attr.Size, cache.ChunkSize))
	}
	if err != nil {
		return nil, err
	}
	return a.encode(answerHead{Attr: found.attr}, found.at.Parent, found.asOf, body)
}

func (a answering) data(q Question) ([]byte, error) {
	found, err := a.find(q.Path)
	if err != nil || versionOf(found.attr) != q.Version {
		return nil, errRefused
	}
	found, source, done, err := a.open(found, q.Path)
	if err != nil {
		return nil, err
	}
	defer done()
	if versionOf(found.attr) != q.Version {
		return nil, errRefused
	}
	return a.read(found, q.Path, source, q.Offset, q.Size)
}

// open makes sure that the user may read a file and that it may be cached, and gives the way to
// its bytes. It opens the file on the origin unless that has been done before.
func (a answering) open(found named, path string) (_ named, source *origin.File, done func(), err error) {
	if !found.attr.IsRegular() {
		return found, nil, nil, errRefused
	}
	absolute := a.paths.absolute(path)
	a.cache.Load(absolute)
	var readable, cacheable bool
	inspectLocked := func(n *node) {
		readable = n != nil && n.Attr().IsRegular() && n.ReadableBy(a.caller.uid)
		if readable {
			found.attr, found.asOf = n.Attr(), n.AsOf()
			cacheable = a.files.cacheableLocked(n, absolute)
		}
	}
	a.lock.Do(func() { inspectLocked(found.at.Child()) })
	var opened origin.Opened
	if !readable {
		start := a.nodes.Now()
		opened, err = a.paths.open(a.caller, found.at, unix.O_RDONLY, origin.Mode{})
		if err != nil {
			return found, nil, nil, err
		}
		defer opened.File.Close()
		a.lock.Do(func() {
			n := a.enterLocked(found.at, opened.Attr, start)
			if n != nil {
				a.nodes.Permit(n, a.caller.uid)
			}
			inspectLocked(n)
		})
	}
	if !cacheable {
		return found, nil, nil, errRefused
	}
	source, done = a.sources.take(a.origin, path, found.attr)
	if opened.File != nil {
		source.Borrow(opened.File)
	}
	return found, source, done, nil
}

// read gives only bytes that need no second look, since the peer would not hear the outcome.
func (a answering) read(found named, path string, source *origin.File, off, size int64) ([]byte, error) {
	absolute, version := a.paths.absolute(path), versionOf(found.attr)
	if !a.files.clock.Confirmed(absolute, version) {
		return nil, errRefused
	}
	data := make([]byte, size)
	err := a.cache.Lend(absolute, version, originOnly{fetcher{a.files, nil, absolute, source, nil, version}}, data, off)
	if _, changed := errors.AsType[newerVersion](err); changed || origin.Missing(err) || errors.Is(err, origin.ErrChanged) {
		a.lock.Do(func() {
			if n := found.at.Child(); n != nil {
				a.nodes.Expire(n)
			}
		})
	}
	if err != nil || !a.files.clock.Confirmed(absolute, version) {
		return nil, errRefused
	}
	a.peers.served.Add(size)
	return data, nil
}

// originOnly is a source that asks no peer.
type originOnly struct{ fetcher fetcher }

func (o originOnly) Read(off int64, size int, giveUp func() error) ([]byte, func(), error) {
	return o.fetcher.readOrigin(off, size, giveUp)
}
