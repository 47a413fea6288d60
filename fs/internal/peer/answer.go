package peer

import (
	"cmp"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/metadata"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/settle"
	"stagefs/internal/origin"
	"stagefs/internal/sys/buffers"
)

// ErrRefused sends the peer to the origin, which knows the reason if there is one.
var ErrRefused = errors.New("no answer here")

// Answerer answers the peers' questions.
type Answerer struct {
	peers    *Client
	metadata *metadata.Store
	files    *openfile.Table
	settling *settle.Checker
	sources  lentSources

	// The directories on the way to a name may be asked of their owners, as self. The question itself
	// is never passed on.
	self, caller request.Caller
}

// NewAnswerer answers with the rights of the server's own user.
func NewAnswerer(peers *Client, store *metadata.Store, files *openfile.Table, settling *settle.Checker) *Answerer {
	self := request.As(nil).WithStale(true)
	caller := self
	caller.ForPeer = true
	return &Answerer{peers: peers, metadata: store, files: files, settling: settling, self: self, caller: caller}
}

// Answer answers a question from the cache, or else from the origin. It follows no symbolic
// link, and gives nothing that the mount's own user could not read.
func (a *Answerer) Answer(q Question) (answer Answer, err error) {
	if a.peers.others == nil || !q.isValid() {
		return Answer{}, ErrRefused
	}
	<-a.peers.cache.Ready()
	answer.Free = func() {}
	switch q.Kind {
	case AskData:
		answer.Bytes, answer.Free = buffers.Borrow(int(q.Size))
		err = a.data(q, answer.Bytes)
	case AskAttr:
		answer.Bytes, err = a.attr(q.Path)
	case AskListing:
		answer.Bytes, err = a.listing(q.Path)
	case AskReadable, AskSmallFile:
		answer.Bytes, err = a.file(q.Path, q.Kind == AskSmallFile)
	default:
		err = ErrRefused
	}
	if err != nil || len(answer.Bytes) > MaxAnswer {
		answer.Free()
		return Answer{}, cmp.Or(err, ErrRefused)
	}
	return answer, nil
}

// named is what the table has at a name.
type named struct {
	at   inode.Dentry
	attr origin.Attr
	asOf inode.Instant
}

// find looks a path up. With ENOENT and a parent, its last name is missing.
func (a *Answerer) find(path string) (found named, err error) {
	at, err := a.metadata.DentryAt(a.self, path)
	if err != nil {
		return named{}, ErrRefused
	}
	found.at = at
	missingAsOf, err := a.metadata.Lookup(a.caller, at, func(n *inode.Node, _ bool) {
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
func (a *Answerer) encode(head answerHead, dir *inode.Node, asOf inode.Instant, body []byte) ([]byte, error) {
	var attr origin.Attr
	a.peers.lock.Do(func() { attr = dir.Attr() })
	head.Age, head.Directory = a.peers.nodes.Now()-asOf, inode.VersionOf(attr)
	isMountPoint := head.Attr != origin.Attr{} && head.Attr.Dev != attr.Dev
	if isMountPoint || !a.peers.origin.IsRootDevice(attr.Dev) {
		return nil, ErrRefused
	}
	return head.encode(body), nil
}

func (a *Answerer) attr(path string) ([]byte, error) {
	found, err := a.find(path)
	missing := errors.Is(err, syscall.ENOENT)
	if err != nil && !missing {
		return nil, err
	}
	return a.encode(answerHead{Attr: found.attr, Missing: missing}, found.at.Parent, found.asOf, nil)
}

func (a *Answerer) listing(path string) ([]byte, error) {
	dir, err := a.metadata.Resolve(a.self, path)
	if err != nil || !dir.IsDir() {
		return nil, ErrRefused
	}
	listing, err := a.metadata.List(a.caller, dir)
	if err != nil {
		return nil, err
	}
	if _, more := listing.Next(); more {
		return nil, ErrRefused
	}
	var asOf inode.Instant
	a.peers.lock.Do(func() { asOf = listing.AsOf() })
	return a.encode(answerHead{Partial: listing.Partial}, dir, asOf, encodeListing(listing))
}

func (a *Answerer) file(path string, withBytes bool) ([]byte, error) {
	found, err := a.find(path)
	if err != nil || withBytes && (found.attr.Size > cache.ChunkSize || found.attr.MayBeOnTape()) {
		return nil, ErrRefused
	}
	// Until the bytes are cached, this node's own readers wait instead of opening the file too.
	_, fetched := a.metadata.BeginFetch(a.caller, found.at)
	defer fetched()
	found, source, done, err := a.open(found, path)
	if err != nil {
		return nil, err
	}
	defer done()
	var body []byte
	if withBytes && found.attr.Size > 0 {
		body = make([]byte, min(found.attr.Size, cache.ChunkSize))
		err = a.read(found, path, source, body, 0)
	}
	if err != nil {
		return nil, err
	}
	return a.encode(answerHead{Attr: found.attr}, found.at.Parent, found.asOf, body)
}

func (a *Answerer) data(q Question, dest []byte) error {
	found, err := a.find(q.Path)
	if err != nil || inode.VersionOf(found.attr) != q.Version {
		return ErrRefused
	}
	found, source, done, err := a.open(found, q.Path)
	if err != nil {
		return err
	}
	defer done()
	if inode.VersionOf(found.attr) != q.Version {
		return ErrRefused
	}
	// After a refusal every node would read the origin, and then read it again to make sure.
	a.settling.AwaitConfirmed(a.peers.paths.Absolute(q.Path), q.Version)
	return a.read(found, q.Path, source, dest, q.Offset)
}

// open makes sure that the user may read a file and that it may be cached, and gives the way to
// its bytes. It opens the file on the origin unless that has been done before.
func (a *Answerer) open(found named, path string) (_ named, source *origin.File, done func(), err error) {
	if !found.attr.IsRegular() {
		return found, nil, nil, ErrRefused
	}
	absolute := a.peers.paths.Absolute(path)
	a.peers.cache.Load(absolute)
	var readable, cacheable bool
	inspectLocked := func(n *inode.Node) {
		readable = n != nil && n.Attr().IsRegular() && n.ReadableBy(a.caller.UID)
		if readable {
			found.attr, found.asOf = n.Attr(), n.AsOf()
			cacheable = a.files.CacheableLocked(n, absolute)
		}
	}
	a.peers.lock.Do(func() { inspectLocked(found.at.Child()) })
	var opened origin.Opened
	if !readable {
		start := a.peers.nodes.Now()
		opened, err = a.peers.paths.Open(a.caller, found.at, unix.O_RDONLY, origin.Mode{})
		if err != nil {
			return found, nil, nil, err
		}
		defer opened.File.Close()
		a.peers.lock.Do(func() {
			n := a.metadata.EnterLocked(found.at, opened.Attr, start)
			if n != nil {
				a.peers.nodes.Permit(n, a.caller.UID)
			}
			inspectLocked(n)
		})
	}
	if !cacheable {
		return found, nil, nil, ErrRefused
	}
	source, done = a.sources.take(a.peers.origin, path, found.attr)
	if opened.File != nil {
		source.Borrow(opened.File)
	}
	return found, source, done, nil
}

// read gives only bytes that need no second look, since the peer would not hear the outcome.
func (a *Answerer) read(found named, path string, source *origin.File, dest []byte, off int64) error {
	absolute, version := a.peers.paths.Absolute(path), inode.VersionOf(found.attr)
	if !a.settling.Confirmed(absolute, version) {
		return ErrRefused
	}
	err := a.peers.cache.Lend(absolute, version, a.files.OriginSource(absolute, version, source), dest, off)
	if openfile.FoundNewerVersion(err) || origin.Missing(err) || errors.Is(err, origin.ErrChanged) {
		a.peers.lock.Do(func() {
			if n := found.at.Child(); n != nil {
				a.peers.nodes.Expire(n)
			}
		})
	}
	if err != nil || !a.settling.Confirmed(absolute, version) {
		return ErrRefused
	}
	a.peers.served.Add(int64(len(dest)))
	return nil
}
