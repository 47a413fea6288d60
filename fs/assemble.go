package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/counts"
	"stagefs/fs/internal/filelock"
	"stagefs/fs/internal/inflight"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/kind"
	"stagefs/fs/internal/metadata"
	"stagefs/fs/internal/neighbours"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/paths"
	"stagefs/fs/internal/peer"
	"stagefs/fs/internal/prefetch"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/rights"
	"stagefs/fs/internal/save"
	"stagefs/fs/internal/scratch"
	"stagefs/fs/internal/settle"
	"stagefs/internal/origin"
)

// newMount makes what a mount needs before it has its connection.
func newMount(config Config) *Mount {
	h := &handler{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), config: config, policy: kind.Decide(config.kind()),
		self: request.As(config.User), log: config.Log, origin: config.Origin, stopping: make(chan struct{}),
	}
	m := &Mount{handler: h}
	m.records = journal.NewLog(func(err error) {
		h.log.Error("cannot write the journal, so open files may not survive a restart of the server", "cause", err)
	})
	h.lock = journal.NewLock(func() {
		h.nodes.Commit()
		m.records.Commit()
	})
	h.nodes = inode.NewTable(config.TTL, m.records, h.lock.Pace)
	h.nodes.Trust(config.Trusted)
	if config.isLowerLayer() {
		h.nodes.KeepNames()
	}
	h.waiter = request.NewWaiter(h.lock, h.origin.Down, config.Timeout, h.stopping)
	return m
}

// assemble makes the owners of a mount's state, each after those that it uses.
func (m *Mount) assemble() {
	m.assembleNames()
	m.assembleFiles()
	m.assembleReadAhead()
}

func (m *Mount) assembleNames() {
	h, config := m.handler, m.handler.config
	h.kernel = h.device.Kernel()
	h.invalidate = invalidate.NewInvalidator(h.lock, h.nodes, h.kernel)
	h.paths = paths.New(paths.Config{
		Lock: h.lock, Waiter: h.waiter, Nodes: h.nodes, Origin: h.origin, Invalidate: h.invalidate,
		Root: config.OriginPath, ReadOnly: config.ReadOnly, Private: !h.policy.Shared(),
	})
	h.counts = counts.New(h.lock, m.records, h.nodes, h.origin, config.OriginPath, h.log)
	config.Cache.CountIn(&h.counts.Counters)
	m.peers = peer.NewClient(peer.Config{
		Transport: config.usablePeers(), Lock: h.lock, Nodes: h.nodes, Paths: h.paths, Invalidate: h.invalidate,
		Origin: h.origin, Cache: config.Cache, Log: h.log, Inherited: h.counts.Inherited,
	})
	h.retries = inflight.NewRetries(h.lock, h.nodes)
	h.changes = inflight.NewChanges(h.lock, h.nodes.Clock, m.records)
	h.neighbours = neighbours.NewTeller(h.lock, h.nodes, h.paths, config.Cache, config.Group.Relay, h.policy)
	h.rights = rights.NewView(config.rights(), m.records)
}

func (m *Mount) assembleFiles() {
	h, config := m.handler, m.handler.config
	copies := metadata.Copies{
		Lock: h.lock, Nodes: h.nodes, Paths: h.paths, Invalidate: h.invalidate, Origin: h.origin,
		Cache: config.Cache, User: config.User, Changed: h.distrust,
	}
	config.Cache.KeepSourcesInUse(copies.Touch)
	m.settling = settle.New(copies)
	h.locks = filelock.NewTable(h.lock, config.Keeper, !config.ReadOnly)
	var backings openfile.Backings
	if h.policy.Passthrough && h.device.MayPassThrough() {
		backings = h.device
	}
	h.files = openfile.New(openfile.Config{
		Lock: h.lock, Waiter: h.waiter, Records: m.records, Nodes: h.nodes, Paths: h.paths, Invalidate: h.invalidate,
		Retries: h.retries, Neighbours: h.neighbours, Origin: h.origin, Cache: config.Cache, Counters: &h.counts.Counters,
		Settling: m.settling, Log: h.log, Kernel: h.kernel, Backings: backings, Keeper: config.Keeper, Locks: h.locks,
		Peers: m.peers, Listener: fileEvents{h}, Policy: h.policy, User: config.User,
		MapsDirectFiles: h.device.Has(fuse.CAP_DIRECT_IO_ALLOW_MMAP),
	})
	h.saves = save.New(save.Config{
		Lock: h.lock, Waiter: h.waiter, Records: m.records, Nodes: h.nodes, Paths: h.paths, Invalidate: h.invalidate,
		Retries: h.retries, Neighbours: h.neighbours, Files: h.files, Origin: h.origin, Counts: h.counts, Log: h.log,
		Keeper: config.Keeper, Locks: h.locks, AwaitReleases: h.device.AwaitReleases, Policy: h.policy,
		Patterns: config.Atomic, KeepPrevious: config.KeepPrevious, ReadOnly: config.ReadOnly, User: config.User,
		MountNumber: config.Number,
	})
	h.metadata = metadata.New(metadata.Config{
		Lock: h.lock, Waiter: h.waiter, Nodes: h.nodes, Paths: h.paths, Invalidate: h.invalidate, Origin: h.origin,
		Files: h.files, Peers: m.peers, IsStale: h.counts.IsStale, Show: h.saves.Show,
	})
	h.space = originSpace{h.saves}
	if config.Scratch != nil {
		h.space = scratch.New(scratch.Config{
			Promise: config.Scratch, Lock: h.lock, Nodes: h.nodes, Origin: h.origin, Counts: h.counts, Log: h.log,
			AwaitCloses: func() { h.saves.AwaitCloses(briefly) },
		})
	}
}

func (m *Mount) assembleReadAhead() {
	h, config := m.handler, m.handler.config
	m.answerer = peer.NewAnswerer(m.peers, h.metadata, h.files, m.settling)
	tree := &prefetchTree{
		lock: h.lock, nodes: h.nodes, paths: h.paths, origin: h.origin, cache: config.Cache,
		metadata: h.metadata, files: h.files, peers: m.peers,
	}
	m.prefetcher = prefetch.New(prefetch.Options{
		Tree: tree, Cache: config.Cache, Root: config.OriginPath, TTL: h.nodes.TTLAt, User: config.User, Log: config.Log,
	})
	h.observer = &observer{prefetcher: m.prefetcher, enabled: h.policy.CachesData(), nodes: h.nodes}
}

// fileEvents passes on what happens to open files; see [openfile.Listener].
type fileEvents struct{ h *handler }

func (e fileEvents) OpenedLocked(c request.Caller, n *inode.Node, askedOrigin, filled bool) {
	e.h.observer.openedLocked(c, n, askedOrigin, filled)
}

func (e fileEvents) ReadLocked(n *inode.Node, off, length int64) {
	e.h.observer.readLocked(n, off, length)
}

func (e fileEvents) ClosedLocked(n *inode.Node) {
	e.h.locks.CloseAllLocked(e.h.self.Origin(), n.ID())
	e.h.saves.ClosedLocked(n)
	e.h.space.FreeLocked(n)
}

func (e fileEvents) AttrChangingLocked(n *inode.Node, attr origin.Attr) {
	e.h.space.ChargeLocked(n, attr)
	e.h.lookLocked(n, attr)
}
