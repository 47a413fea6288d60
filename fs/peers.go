package fs

import (
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/prefetch"
	"stagefs/internal/origin"
)

const (
	// oldestNews is how much older than the mount a peer's answer can be.
	oldestNews = 30 * 24 * time.Hour
	// comparisons is how many of the peers' first answers are compared with the origin's own.
	comparisons = 8
)

// peers asks other nodes before the origin. It is nil in a mount that shares nothing, and its
// methods then find no answer. Their ok is false whenever the origin has to be asked.
type peers struct {
	*core
	others Peers
	joined inode.Instant

	distrusted atomic.Int64 // the instant before which no peer's news counts
	compared   atomic.Int64
	unlike     atomic.Bool // the nodes' clients number the origin's inodes differently, as sshfs does

	received, served atomic.Int64
	fetched          atomic.Int64 // the part of received that the cache has counted as fetched
}

func newPeers(co *core) *peers {
	// A peer has one user's rights, so it cannot answer for a mount that acts as others.
	if co.config.Peers == nil || !co.config.ReadOnly || co.config.User != nil || co.actsAsEachCaller() {
		return nil
	}
	co.nodes.Backdate(oldestNews)
	return &peers{core: co, others: co.config.Peers, joined: co.nodes.Now()}
}

// PeerStats counts the bytes of file data that have passed between a server and its peers.
type PeerStats struct {
	Received, Served int64
	Fetched          int64 // the part of [Stats.FetchedBytes] that came from peers
}

// PeerStats is zero for a mount without peers.
func (m *Mount) PeerStats() PeerStats {
	if m.peers == nil {
		return PeerStats{}
	}
	return PeerStats{Received: m.peers.received.Load(), Served: m.peers.served.Load(), Fetched: m.peers.fetched.Load()}
}

// distrust is called on news of a change. The peers may not have heard it, and must not undo it.
func (p *peers) distrust() {
	if p != nil {
		p.distrusted.Store(int64(p.nodes.Now()))
	}
}

// data gives a range of a version of the file at an absolute path.
func (p *peers) data(absolute string, version cache.Version, off int64, size int) (data []byte, ok bool) {
	if p == nil || p.unlike.Load() {
		return nil, false
	}
	path, _ := p.paths.relative(absolute)
	data = p.others.Ask(Question{Kind: AskData, Path: path, Version: version, Offset: off, Size: int64(size)})
	if len(data) != size {
		return nil, false
	}
	p.received.Add(int64(size))
	p.fetched.Add(int64(size))
	return data, true
}

// KeptElsewhere implements [cache.SharedSource].
func (f fetcher) KeptElsewhere(off int64) bool { return f.files.peers.own(f.path, off) }

// Position implements [cache.SharedSource].
func (f fetcher) Position() float64 {
	if f.files.peers == nil {
		return 0
	}
	return f.files.peers.others.Position()
}

// Window implements [cache.SharedSource].
func (f fetcher) Window() int {
	p := f.files.peers
	if p == nil || p.unlike.Load() {
		return math.MaxInt
	}
	return p.others.Window()
}

// own reports whether a peer owns a chunk of the file at an absolute path.
func (p *peers) own(absolute string, off int64) bool {
	if p == nil || p.unlike.Load() {
		return false
	}
	path, _ := p.paths.relative(absolute)
	return p.others.HasOwner(path, off)
}

// news is a peer's answer about metadata.
type news struct {
	answerHead
	body []byte
	path string
	asOf inode.Instant
}

// sharesMetadata is false at a TTL of zero, which no answer is fresh enough for.
func (p *peers) sharesMetadata(c caller) bool {
	return p != nil && !c.forPeer && p.config.TTL > 0 && !p.unlike.Load()
}

// ask takes an answer only if it is within the TTL, and was learnt under the version of the
// directory that this mount knows.
func (p *peers) ask(kind QuestionKind, dir *node, locateLocked func() (string, bool)) (n news, ok bool) {
	p.lock.Do(func() { n.path, ok = locateLocked() })
	if !ok {
		return n, false
	}
	asked := p.nodes.Now()
	n.answerHead, n.body, ok = decodeAnswer(p.others.Ask(Question{Kind: kind, Path: n.path}))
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
	sameDirectory := versionOf(known) == n.Directory && p.origin.IsRootDevice(known.Dev)
	// An earlier server of this mount may have heard of changes.
	beforeTakeover := p.counts.inherited && n.asOf < p.joined
	fresh := int64(n.asOf) > p.distrusted.Load() && !beforeTakeover && p.nodes.Remaining(n.asOf) > 0
	return n, sameDirectory && fresh
}

// askAbout is ask for a name. It takes no answer that the table has later news than.
func (p *peers) askAbout(c caller, kind QuestionKind, at dentry) (news, bool) {
	if !p.sharesMetadata(c) || at.Parent == nil {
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
func (p *peers) numbersAgree(c caller, n news) bool {
	if p.compared.Load() >= comparisons {
		return true
	}
	own, err := p.origin.Stat(c.allowStale(true).Caller, origin.Target{Path: origin.At(n.path)})
	if err != nil || own.Mtime != n.Attr.Mtime || own.Ctime != n.Attr.Ctime {
		return false
	}
	if own.Ino == n.Attr.Ino {
		p.compared.Add(1)
		return true
	}
	if !p.unlike.Swap(true) {
		p.log.Warn("the origin is not shared, because its inode numbers differ from node to node", "origin", p.config.OriginPath)
	}
	return false
}

// lookUp answers a lookup's question.
func (p *peers) lookUp(c caller, try *lookupTry) (ok bool) {
	n, ok := p.askAbout(c, AskAttr, try.at)
	if !ok {
		return false
	}
	try.start, try.attr = n.asOf, n.Attr
	if n.Missing {
		try.err = syscall.ENOENT
	}
	return true
}

// list gives a directory's listing, and when it was made.
func (p *peers) list(c caller, dir *node, earlier *inode.Listing) (_ *inode.Listing, asOf inode.Instant, ok bool) {
	if !p.sharesMetadata(c) {
		return nil, 0, false
	}
	n, ok := p.ask(AskListing, dir, func() (string, bool) { return p.paths.ofLocked(dir) })
	if !ok {
		return nil, 0, false
	}
	entries, ok := decodeListing(n.body)
	listing := inode.NewListing(entries, earlier)
	listing.Partial = n.Partial
	return listing, n.asOf, ok
}

// open stands in for an open on the origin: the owner has opened the file as the same user.
func (p *peers) open(c caller, kind QuestionKind, at dentry) (news, bool) {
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
	peers *peers
	path  string
	data  []byte
}

func (f smallFile) Read(off int64, size int, _ func() error) ([]byte, func(), error) {
	f.peers.fetched.Add(int64(size))
	return f.data[off:][:size], func() {}, nil
}

func (f smallFile) KeptElsewhere(off int64) bool { return f.peers.own(f.path, off) }

func (smallFile) Position() float64 { return 0 }

func (smallFile) Window() int { return 1 }

// vouch reports whether a peer has shown that a small file is still a node's version, and may be
// read. The bytes that come with that are cached.
func (p *peers) vouch(c caller, n *node) bool {
	if !p.sharesMetadata(c) {
		return false
	}
	var at dentry
	var known origin.Attr
	var path string
	var suitable bool
	p.lock.Do(func() {
		at, known = n.Dentry(), n.Attr()
		path, suitable = p.paths.absoluteOfLocked(n)
		suitable = suitable && n.Is(inode.Named) && p.nodes.Settled(n) && known.Size <= cache.ChunkSize
	})
	if !suitable {
		return false
	}
	kind := AskSmallFile
	if p.cache.Has(path, versionOf(known)) {
		kind = AskReadable
	}
	answer, ok := p.open(c, kind, at)
	if !ok || !answer.Attr.SameVersion(known) {
		return false
	}
	if len(answer.body) > 0 { // Without room, the reader asks for them again.
		_, _ = p.cache.Fill(cache.Fill{Path: path, Version: versionOf(known), Source: smallFile{p, path, answer.body}})
	}
	p.lock.Do(func() {
		ok = n.Attr().SameVersion(known) && p.nodes.Revalidate(n, answer.Attr, answer.asOf)
		if ok {
			p.nodes.Permit(n, c.uid)
		}
	})
	return ok
}

// openAtPeer is Open for a small file that a peer owns. The caller has begun fetching the name.
func (t *prefetchTree) openAtPeer(c caller, at dentry, fetched func()) (file prefetch.File, ok bool) {
	answer, ok := t.peers.open(c, AskSmallFile, at)
	if !ok {
		return file, false
	}
	path := t.paths.absolute(answer.path)
	file = prefetch.File{Path: path, Version: versionOf(answer.Attr), Source: smallFile{t.peers, path, answer.body}, Share: fetched, Close: fetched}
	t.lock.Do(func() {
		n := t.enterLocked(at, answer.Attr, answer.asOf)
		ok = n != nil && t.files.cacheableLocked(n, path)
		if ok {
			t.nodes.Permit(n, c.uid)
		}
	})
	return file, ok
}

// statAsAtOpen gives a file's attributes as an open would find them, here or at a peer, and when that was.
func (t *prefetchTree) statAsAtOpen(c caller, at dentry, path string) (origin.Attr, inode.Instant, error) {
	if answer, ok := t.peers.open(c, AskReadable, at); ok {
		return answer.Attr, answer.asOf, nil
	}
	start := t.nodes.Now()
	attr, err := t.origin.StatAsAtOpen(c.Caller, origin.Target{Path: origin.At(path)})
	return attr, start, err
}
