package cache

import (
	"context"
	"log/slog"
	"sync/atomic"

	"stagefs/cache/internal/copyfile"
	"stagefs/cache/internal/ledger"
	"stagefs/cache/internal/link"
	"stagefs/cache/internal/store"
	"stagefs/cache/internal/wire"
	"stagefs/internal/rpc"
)

// ChunkSize is the unit in which files are fetched, charged and checked.
const ChunkSize = store.ChunkSize

type (
	// Version tells one content of a path from another.
	Version = store.Version
	// Size is a number of bytes or a share of the disk.
	Size = ledger.Size
	// Copy describes what is cached of one path.
	Copy = wire.Copy
	// Evicted counts what an eviction did.
	Evicted = wire.Evicted
	// State is a ledger's totals.
	State = wire.State
	// Ledger owns a cache directory's space, and serves the [Cache] of each mount.
	Ledger = ledger.Ledger
	// LedgerOptions configure a Ledger.
	LedgerOptions = ledger.Options
)

// ErrClosed means that a ledger is ending.
var ErrClosed = ledger.ErrClosed

// OpenLedger starts a ledger, which reads its index in the background. It does not fail: while the
// disk does, no room is granted.
func OpenLedger(options LedgerOptions) *Ledger { return ledger.Open(options) }

// Options say how one mount reaches its cache.
type Options struct {
	Dir string
	// ID is the mount's, as in Dir/mounts/ID. The ledger keeps the pins and scratch of a process that
	// is killed for as long as that directory is locked, and gives them to the next with this ID.
	ID string
	// Resumed is set for the successor of such a process. A new ledger then waits for
	// [Cache.Declare] before it evicts anything.
	Resumed bool
	// Outranks is set if root made the mount for a job. Its scratch then takes the room of pins and of other users' caches.
	Outranks bool
	Log      *slog.Logger
	// Dial returns a connection that has the handlers of a [Ledger]. It is called again whenever that ends.
	Dial func(context.Context) (*rpc.Conn, error)
}

// Counters count the bytes that a mount's readers moved.
type Counters struct {
	Hit, Miss atomic.Int64 // given to readers: cached before they came, or fetched for them
	Fetched   atomic.Int64 // read from sources
	Bypassed  atomic.Int64 // the part of Fetched that there was no room to keep
}

// Cache is one mount's client of a cache directory. What it has used outranks what no live mount has.
type Cache struct {
	dir      string
	log      *slog.Logger
	link     *link.Link
	disk     *copyfile.Disk
	view     *view
	counters *Counters
	outranks bool

	scratches atomic.Int64 // counts the scratches, so that a restarted process numbers them alike

	// Guarded by view.mu.
	ahead int // fetches that nobody has asked for yet
	kept  int // chunks in memory for want of room
}

// Connect starts a client. It neither fails nor waits: while the ledger is out of reach, what is
// known to be cached is served, and the rest comes from its source.
func Connect(options Options) *Cache {
	c := &Cache{dir: options.Dir, log: options.Log, disk: copyfile.NewDisk(options.Dir), counters: &Counters{}, outranks: options.Outranks}
	c.view = newView(c.disk)
	c.link = link.New(link.Options{Mount: options.ID, Dial: options.Dial, Client: c.view})
	c.view.link = c.link
	if !options.Resumed {
		c.Declare()
	}
	c.link.Start()
	return c
}

// CountIn has the readers count in the caller's counters. Call it before the first read.
func (c *Cache) CountIn(counters *Counters) { c.counters = counters }

// Close hangs up. Fills that are still running are lost. Without [Cache.Leave], the mount's pins stay
// for its next process, and so does a [Scratch] that is not closed.
func (c *Cache) Close() {
	c.link.Close()
	c.disk.Close()
}

// Save puts what has been cached so far into the index.
func (c *Cache) Save() {
	_, _ = c.link.Call(wire.Call{Op: wire.OpSave}, link.Limits{Answer: patience})
}

// State is the ledger's last word, which may be half a second old. It does not wait.
func (c *Cache) State() State {
	state, answering := c.link.State()
	if !answering {
		state.Free = 0
		state.Fault = link.ErrNoAnswer.Error()
	}
	return state
}

// Ready is closed once the index has been read, or is no longer waited for.
func (c *Cache) Ready() <-chan struct{} { return c.link.Ready() }
