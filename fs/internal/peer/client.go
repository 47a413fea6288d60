package peer

import (
	"log/slog"
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/metadata"
	"stagefs/fs/internal/paths"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

const (
	// oldestNews is how much older than the mount a peer's answer can be.
	oldestNews = 30 * 24 * time.Hour
	// comparisons is how many of the peers' first answers are compared with the origin's own.
	comparisons = 8
)

// Config is what a Client works with.
type Config struct {
	Transport  Transport // nil if the mount shares nothing
	Lock       *journal.Lock
	Nodes      *inode.Table
	Paths      *paths.Resolver
	Invalidate *invalidate.Invalidator
	Origin     *origin.Origin
	Cache      *cache.Cache
	Log        *slog.Logger
	// Inherited reports whether an earlier server has served the mount.
	Inherited func() bool
}

// Client asks other nodes before the origin. An answer's ok is false whenever the origin has to be asked.
type Client struct {
	others     Transport
	lock       *journal.Lock
	nodes      *inode.Table
	paths      *paths.Resolver
	invalidate *invalidate.Invalidator
	origin     *origin.Origin
	cache      *cache.Cache
	log        *slog.Logger
	inherited  func() bool
	joined     inode.Instant

	compared atomic.Int64
	unlike   atomic.Bool // the nodes' clients number the origin's inodes differently, as sshfs does

	received, served atomic.Int64
	fetched          atomic.Int64 // the part of received that the cache has counted as fetched
}

// NewClient comes before the first use of the table's clock, which it sets back.
func NewClient(c Config) *Client {
	if c.Transport != nil {
		c.Nodes.Backdate(oldestNews)
	}
	return &Client{
		others: c.Transport, lock: c.Lock, nodes: c.Nodes, paths: c.Paths, invalidate: c.Invalidate, origin: c.Origin,
		cache: c.Cache, log: c.Log, inherited: c.Inherited, joined: c.Nodes.Now(),
	}
}

// Stats counts the bytes of file data that have passed between a server and its peers.
type Stats struct {
	Received, Served int64
	Fetched          int64 // the part of the mount's fetched bytes that came from peers
}

// Stats is zero for a mount without peers.
func (p *Client) Stats() Stats {
	return Stats{Received: p.received.Load(), Served: p.served.Load(), Fetched: p.fetched.Load()}
}

func (p *Client) shares() bool { return p.others != nil && !p.unlike.Load() }

// Data gives a range of a version of the file at an absolute path.
func (p *Client) Data(absolute string, version cache.Version, off int64, size int) (data []byte, free func(), ok bool) {
	if !p.shares() {
		return nil, nil, false
	}
	path, _ := p.paths.Relative(absolute)
	answer := p.others.Ask(Question{Kind: AskData, Path: path, Version: version, Offset: off, Size: int64(size)})
	if len(answer.Bytes) != size {
		return nil, nil, false
	}
	p.received.Add(int64(size))
	p.fetched.Add(int64(size))
	return answer.Bytes, answer.Free, true
}

// Position is this mount's place among the peers, from 0 up to 1.
func (p *Client) Position() float64 {
	if p.others == nil {
		return 0
	}
	return p.others.Position()
}

// Window is how many chunks the mount may read ahead.
func (p *Client) Window() int {
	if !p.shares() {
		return math.MaxInt
	}
	return p.others.Window()
}

// Own reports whether a peer owns a chunk of the file at an absolute path.
func (p *Client) Own(absolute string, off int64) bool {
	if !p.shares() {
		return false
	}
	path, _ := p.paths.Relative(absolute)
	return p.others.HasOwner(path, off)
}

// news is a peer's answer about metadata.
type news struct {
	answerHead
	body []byte
	path string
	asOf inode.Instant
}

// SharesMetadata is false at a TTL of zero, which no answer is fresh enough for.
func (p *Client) SharesMetadata(c request.Caller) bool {
	return p.shares() && !c.ForPeer && p.nodes.TTL() > 0
}

// ask takes an answer only if it is within the TTL, and was learnt under the version of the
// directory that this mount knows.
func (p *Client) ask(kind QuestionKind, dir *inode.Node, locateLocked func() (string, bool)) (n news, ok bool) {
	p.lock.Do(func() { n.path, ok = locateLocked() })
	if !ok {
		return n, false
	}
	asked := p.nodes.Now()
	n.answerHead, n.body, ok = decodeAnswer(p.others.Ask(Question{Kind: kind, Path: n.path}).Bytes)
	if !ok {
		return n, false
	}
	n.asOf = asked - n.Age
	var known origin.Attr
	p.lock.Do(func() { known = dir.Attr() })
	n.Attr.Dev = known.Dev // Each node has its own device numbers, and may have its own file handles.
	if n.Attr.IsDir() {
		n.Attr.Rdev = 0
	}
	sameDirectory := inode.VersionOf(known) == n.Directory && p.origin.IsRootDevice(known.Dev)
	// An earlier server of this mount may have heard of changes.
	beforeTakeover := p.inherited() && n.asOf < p.joined
	fresh := n.asOf > p.invalidate.LastChange() && !beforeTakeover && p.nodes.Remaining(n.asOf) > 0
	return n, sameDirectory && fresh
}

// askAbout is ask for a name. It takes no answer that the table has later news than.
func (p *Client) askAbout(c request.Caller, kind QuestionKind, at inode.Dentry) (news, bool) {
	if !p.SharesMetadata(c) || at.Parent == nil {
		return news{}, false
	}
	n, ok := p.ask(kind, at.Parent, func() (string, bool) { return at.Path("") })
	if !ok {
		return n, false
	}
	p.lock.Do(func() {
		known := at.Child()
		ok = known == nil || n.asOf > known.AsOf() || p.nodes.Fresh(known) && known.Attr().SameVersion(n.Attr)
	})
	return n, ok && (n.Missing || p.numbersAgree(c, n))
}

// numbersAgree reports whether the origin gives this node the inode number that it gave the peer.
// If not, a file that a peer has described would seem to be replaced when this node opens it.
func (p *Client) numbersAgree(c request.Caller, n news) bool {
	if p.compared.Load() >= comparisons {
		return true
	}
	own, err := p.origin.Stat(c.WithStale(true).Origin(), origin.Target{Path: origin.At(n.path)})
	if err != nil || own.Mtime != n.Attr.Mtime || own.Ctime != n.Attr.Ctime {
		return false
	}
	if own.Ino == n.Attr.Ino {
		p.compared.Add(1)
		return true
	}
	if !p.unlike.Swap(true) {
		p.log.Warn("the origin is not shared, because its inode numbers differ from node to node", "origin", p.paths.Absolute("."))
	}
	return false
}

// LookUp gives a name's attributes, or that it is missing.
func (p *Client) LookUp(c request.Caller, at inode.Dentry) (found metadata.Found, ok bool) {
	n, ok := p.askAbout(c, AskAttr, at)
	found = metadata.Found{Attr: n.Attr, AsOf: n.asOf}
	if n.Missing {
		found.Err = syscall.ENOENT
	}
	return found, ok
}

// List gives a directory's listing, and when it was made.
func (p *Client) List(c request.Caller, dir *inode.Node, earlier *inode.Listing) (_ *inode.Listing, asOf inode.Instant, ok bool) {
	if !p.SharesMetadata(c) {
		return nil, 0, false
	}
	n, ok := p.ask(AskListing, dir, func() (string, bool) { return p.paths.OfLocked(dir) })
	if !ok {
		return nil, 0, false
	}
	entries, ok := decodeListing(n.body)
	listing := inode.NewListing(entries, earlier)
	listing.Partial = n.Partial
	return listing, n.asOf, ok
}

// open stands in for an open on the origin: the owner has opened the file as the same user.
func (p *Client) open(c request.Caller, kind QuestionKind, at inode.Dentry) (news, bool) {
	n, ok := p.askAbout(c, kind, at)
	whole := kind == AskReadable || int64(len(n.body)) == n.Attr.Size
	if !ok || n.Missing || !n.Attr.IsRegular() || !whole {
		return n, false
	}
	p.received.Add(int64(len(n.body)))
	return n, true
}

// smallFile is the source of a file whose bytes came with its attributes.
type smallFile struct {
	peers *Client
	path  string
	data  []byte
}

func (f smallFile) Read(off int64, size int, _ func() error) ([]byte, func(), error) {
	f.peers.fetched.Add(int64(size))
	return f.data[off:][:size], func() {}, nil
}

func (f smallFile) KeptElsewhere(off int64) bool { return f.peers.Own(f.path, off) }

func (smallFile) Position() float64 { return 0 }

func (smallFile) Window() int { return 1 }

// Vouch reports whether a peer has shown that a small file is still a node's version, and may be
// read. The bytes that come with that are cached.
func (p *Client) Vouch(c request.Caller, n *inode.Node) bool {
	if !p.SharesMetadata(c) {
		return false
	}
	var at inode.Dentry
	var known origin.Attr
	var path string
	var suitable bool
	p.lock.Do(func() {
		at, known = n.Dentry(), n.Attr()
		path, suitable = p.paths.AbsoluteOfLocked(n)
		suitable = suitable && n.Is(inode.Named) && p.nodes.Settled(n) && known.Size <= cache.ChunkSize
	})
	if !suitable {
		return false
	}
	kind := AskSmallFile
	if p.cache.Has(path, inode.VersionOf(known)) {
		kind = AskReadable
	}
	answer, ok := p.open(c, kind, at)
	if !ok || !answer.Attr.SameVersion(known) {
		return false
	}
	if len(answer.body) > 0 { // Without room, the reader asks for them again.
		_, _ = p.cache.Fill(cache.Fill{Path: path, Version: inode.VersionOf(known), Source: smallFile{p, path, answer.body}})
	}
	p.lock.Do(func() {
		ok = n.Attr().SameVersion(known) && p.nodes.Revalidate(n, answer.Attr, answer.asOf)
		if ok {
			p.nodes.Permit(n, c.UID)
		}
	})
	return ok
}

// OpenSmall stands in for the open of a small file that a peer owns, and gives its bytes too.
func (p *Client) OpenSmall(c request.Caller, at inode.Dentry) (found metadata.Found, source cache.Source, ok bool) {
	answer, ok := p.open(c, AskSmallFile, at)
	if !ok {
		return found, nil, false
	}
	return metadata.Found{Attr: answer.Attr, AsOf: answer.asOf}, smallFile{p, p.paths.Absolute(answer.path), answer.body}, true
}

// StatAsAtOpen gives a file's attributes as its owner's open has found them.
func (p *Client) StatAsAtOpen(c request.Caller, at inode.Dentry) (found metadata.Found, ok bool) {
	answer, ok := p.open(c, AskReadable, at)
	return metadata.Found{Attr: answer.Attr, AsOf: answer.asOf}, ok
}
