package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"stagefs/cache/internal/copyfile"
	"stagefs/cache/internal/ledger"
	"stagefs/cache/internal/link"
	"stagefs/cache/internal/store"
	"stagefs/cache/internal/wire"
	"stagefs/internal/base/await"
	"stagefs/internal/base/peercred"
)

// ChunkSize is the unit in which files are fetched, charged and checked.
const ChunkSize = store.ChunkSize

const (
	// patience is how long work that the user asked for, such as a prefetch, waits for the ledger or the disk.
	patience = 15 * time.Second
	// closeLimit bounds the wait for the disk at the end. What is not saved is fetched again.
	closeLimit = 30 * time.Second
)

// longCall is for calls whose time grows with the cache, such as evicting a million files.
var longCall = link.Limits{Answer: 10 * time.Minute, Patience: 3 * time.Second}

// Version tells one content of a path from another. Times are in nanoseconds.
type Version struct {
	Inode        uint64
	Size         int64
	Mtime, Ctime int64
}

// Size is a number of bytes or a share of the disk.
type Size struct {
	Bytes   int64
	Percent float64
}

// Options configure a cache.
type Options struct {
	Dir     string
	Limit   *Size // nil: half the space open to us
	MinFree Size
	Log     *slog.Logger
	// Claim makes Dir and locks it against other processes. It is called again after Dir is lost.
	Claim func() error
}

// Remote says how to reach a cache whose ledger is in another process.
type Remote struct {
	Dir string
	// ID is the mount's, as in Dir/mounts/ID. The ledger keeps the pins and scratch of a process that
	// is killed for as long as that directory is locked, and gives them to the next with this ID.
	ID string
	// Resumed is set for the successor of such a process. A new ledger then waits for
	// [User.Declared] before it evicts anything.
	Resumed bool
	Log     *slog.Logger
	// Dial returns a stream that leads to [Cache.Serve]. It is called again whenever that ends.
	Dial func(context.Context) (*net.UnixConn, error)
}

// Cache is one cache directory.
type Cache struct {
	dir    string
	log    *slog.Logger
	ledger *ledger.Ledger // nil if it is in another process
	link   *link.Link
	disk   *copyfile.Disk
	view   *view

	scratches atomic.Int64 // counts the scratches, so that a restarted process numbers them alike
}

// Open starts a cache and its ledger. It does not fail: while the disk does, reads go to their
// sources. The index is read in the background, and the first use waits for it.
func Open(options Options) *Cache {
	owner := ledger.Open(ledger.Options{
		Dir: options.Dir, Limit: (*ledger.Size)(options.Limit), MinFree: ledger.Size(options.MinFree),
		Log: options.Log, Claim: options.Claim,
	})
	c := newCache(options.Dir, rand.Text(), options.Log, func(context.Context) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go owner.Serve(theirs)
		return ours, nil
	})
	c.ledger = owner
	c.link.Start()
	return c
}

// Connect starts a cache whose ledger is in another process. It neither fails nor waits: while the
// ledger is out of reach, what is known to be cached is served, and the rest comes from its source.
func Connect(remote Remote) *Cache {
	if remote.ID == "" {
		remote.ID = rand.Text()
	}
	c := newCache(remote.Dir, remote.ID, remote.Log, func(ctx context.Context) (net.Conn, error) {
		conn, err := remote.Dial(ctx)
		if err != nil {
			return nil, err
		}
		return conn, nil
	})
	if !remote.Resumed {
		c.view.declare(remote.ID)
	}
	c.link.Start()
	return c
}

func newCache(dir, mount string, log *slog.Logger, dial func(context.Context) (net.Conn, error)) *Cache {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	c := &Cache{dir: dir, log: log, disk: copyfile.NewDisk(dir)}
	c.view = newView(c.disk)
	c.link = link.New(link.Options{Mount: mount, Dial: dial, Client: c.view})
	c.view.link = c.link
	return c
}

// Serve shares the ledger with the process at the other end of conn, until the connection ends.
// It closes conn. Only a Cache from [Open] serves, and only processes of its own user: they write
// into the cache directory, and the ledger takes their word.
func (c *Cache) Serve(conn *net.UnixConn) {
	if c.ledger == nil || !peercred.IsOwnUser(conn) {
		_ = conn.Close()
		return
	}
	c.ledger.Serve(conn)
}

// Close hangs up, and if the ledger is this Cache's, saves the index. Fills that are still running
// are lost. The pins of a [User] and a [Scratch] that are not closed stay for the mount's next process.
func (c *Cache) Close() {
	c.link.Close()
	c.disk.Close()
	if c.ledger != nil {
		await.AtMost(closeLimit, c.ledger.Close)
	}
}

// Save puts what has been cached so far into the index.
func (c *Cache) Save() {
	_, _ = c.link.Call(wire.Call{Op: wire.OpSave}, link.Limits{Answer: patience})
}

// Stats is the state of a cache.
type Stats struct {
	Limit, Used, Reserved int64
	Scratch               int64
	Files                 int64
	Fills                 int64 // chunks being fetched
	Evictions             int64
	Fault                 error // why nothing can be cached just now
}

// Stats returns the present state, without waiting for the index. Another process's ledger may
// have changed for up to half a second since.
func (c *Cache) Stats() Stats {
	state, answering := c.ledgerState()
	s := Stats{
		Limit: state.Limit, Used: state.Used, Reserved: state.Reserved, Scratch: state.Scratch, Files: state.Files,
		Fills: max(state.Fills, c.view.fetching.Load()), Evictions: state.Evictions,
	}
	if !answering {
		s.Fault = link.ErrNoAnswer
	} else if state.Fault != "" {
		s.Fault = errors.New(state.Fault)
	}
	return s
}

func (c *Cache) ledgerState() (state wire.State, answering bool) {
	if c.ledger != nil {
		return c.ledger.State(), true
	}
	return c.link.State()
}

// Ready is closed once the index has been read, or is no longer waited for.
func (c *Cache) Ready() <-chan struct{} { return c.link.Ready() }
