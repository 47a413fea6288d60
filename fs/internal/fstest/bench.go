// Package fstest sets the owners of a mount's state up for their tests, with no mount. The origin is
// a temporary directory, and the kernel, the keeper and the peers are stand-ins.
package fstest

import (
	"log/slog"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/counts"
	"stagefs/fs/internal/inflight"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/invalidate"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/kind"
	"stagefs/fs/internal/metadata"
	"stagefs/fs/internal/neighbours"
	"stagefs/fs/internal/openfile"
	"stagefs/fs/internal/paths"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/settle"
	"stagefs/internal/origin"
	"stagefs/internal/rpc"
)

// Bench is the parts of a mount that the three main owners build on, and its open files.
type Bench struct {
	*testing.T
	Dir    string // the origin
	Kernel *Kernel
	Keeper *Keeper

	Lock       *journal.Lock
	Waiter     request.Waiter
	Records    *journal.Log
	Nodes      *inode.Table
	Origin     *origin.Origin
	Cache      *cache.Cache
	Paths      *paths.Resolver
	Invalidate *invalidate.Invalidator
	Retries    *inflight.Retries
	Neighbours *neighbours.Teller
	Counts     *counts.Counts
	Files      *openfile.Table
	Policy     kind.Policy
	Log        *slog.Logger

	memory      int // the journal's
	lastRequest uint64
	edits       int64
}

// New is a bench on an empty origin. [Bench.Start] follows.
func New(t *testing.T, ttl time.Duration) *Bench {
	memory, err := unix.MemfdCreate("journal", unix.MFD_CLOEXEC)
	b := &Bench{T: t, Dir: t.TempDir(), Keeper: newKeeper(t), memory: memory}
	b.Must(err)
	t.Cleanup(func() { _ = unix.Close(memory) })
	b.assemble(ttl)
	return b
}

// Successor is the next server of the same mount, after this one was killed. [Bench.Start] follows.
func (b *Bench) Successor() *Bench {
	b.Lock.Do(b.Records.Close)
	next := &Bench{T: b.T, Dir: b.Dir, Keeper: b.Keeper, memory: b.memory, lastRequest: b.lastRequest, edits: b.edits}
	next.assemble(b.Nodes.TTL())
	return next
}

func (b *Bench) assemble(ttl time.Duration) {
	b.Log = slog.New(slog.DiscardHandler)
	b.Kernel = &Kernel{}
	b.Policy = kind.Decide(kind.Request{})
	root, err := unix.Open(b.Dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	b.Must(err)
	b.Origin = origin.New(origin.Config{Root: root, Path: b.Dir, Log: b.Log})
	b.Cache = b.openCache()
	b.Records = journal.NewLog(func(err error) { b.Error(err) })
	b.Lock = journal.NewLock(func() {
		b.Nodes.Commit()
		b.Records.Commit()
	})
	b.Nodes = inode.NewTable(ttl, b.Records, b.Lock.Pace)
	stopping := make(chan struct{})
	b.Waiter = request.NewWaiter(b.Lock, b.Origin.Down, time.Minute, stopping)
	b.Invalidate = invalidate.NewInvalidator(b.Lock, b.Nodes, b.Kernel)
	b.Paths = paths.New(paths.Config{Lock: b.Lock, Waiter: b.Waiter, Nodes: b.Nodes, Origin: b.Origin, Invalidate: b.Invalidate, Root: b.Dir})
	b.Retries = inflight.NewRetries(b.Lock, b.Nodes)
	b.Neighbours = neighbours.NewTeller(b.Lock, b.Nodes, b.Paths, b.Cache, noNeighbours{}, b.Policy)
	b.Counts = counts.New(b.Lock, b.Records, b.Nodes, b.Origin, b.Dir, b.Log)
	settling := settle.New(metadata.Copies{
		Lock: b.Lock, Nodes: b.Nodes, Paths: b.Paths, Invalidate: b.Invalidate, Origin: b.Origin, Cache: b.Cache, Changed: func(string) {},
	})
	b.Files = openfile.New(openfile.Config{
		Lock: b.Lock, Waiter: b.Waiter, Records: b.Records, Nodes: b.Nodes, Paths: b.Paths, Invalidate: b.Invalidate,
		Retries: b.Retries, Neighbours: b.Neighbours, Origin: b.Origin, Cache: b.Cache, Counters: &b.Counts.Counters,
		Settling: settling, Log: b.Log, Kernel: b.Kernel, Keeper: b.Keeper, Locks: NoLocks{}, Peers: NoPeers{},
		Listener: noListener{}, Policy: b.Policy,
	})
	b.Cleanup(func() {
		close(stopping)
		settling.Finish(0)
		b.Lock.Do(b.Files.CloseAllLocked)
		b.Lock.Do(b.Records.Close)
		b.Origin.Close()
	})
}

func (b *Bench) openCache() *cache.Cache {
	dir := b.TempDir()
	ledger := cache.OpenLedger(cache.LedgerOptions{Dir: dir, Limit: &cache.Size{Bytes: 1 << 30}, Log: b.Log, Claim: func() error { return nil }})
	client := cache.Connect(cache.Options{Dir: dir, ID: "bench", Log: b.Log, Dial: rpc.InProcess(ledger.Handlers)})
	b.Cleanup(func() {
		client.Close()
		ledger.Close()
	})
	return client
}

// Start replays the journal, also for the owners that the test has added, and restores the open files.
func (b *Bench) Start(more ...journal.Owner) *Bench {
	memory, err := unix.FcntlInt(uintptr(b.memory), unix.F_DUPFD_CLOEXEC, 0)
	b.Must(err)
	nodes := inode.NewJournalled(b.Nodes)
	b.Must(b.Records.Open(memory, append(more, nodes, b.Files.Journalled())...))
	b.Lock.Do(func() {
		nodes.Restore()
		b.Files.RestoreLocked(b.Keeper.duplicate)
	})
	return b
}

func (noNeighbours) Look(uint64) (wait func()) { return nil }
