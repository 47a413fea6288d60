package cache

import (
	"log/slog"
	"sync"

	"stagefs/evict"
	"stagefs/internal/descriptor"
)

// Size is a number of bytes or a share of the disk.
type Size struct {
	Bytes   int64
	Percent float64
}

func (s Size) of(total int64) int64 { return s.Bytes + int64(float64(total)*s.Percent/100) }

// Options configure a cache.
type Options struct {
	Dir     string
	Limit   *Size // nil: half the space open to us
	MinFree Size
	Log     *slog.Logger
	// Claim makes Dir and locks it against other processes. It is called again after Dir is lost.
	Claim func() error
}

// Cache is one cache directory.
type Cache struct {
	options Options
	loaded  chan struct{} // closed once the index has been read
	ready   func()        // closes it
	closing chan struct{}
	janitor sync.WaitGroup

	upkeep sync.Mutex // guards index, and orders the work on it
	index  *index

	evicting sync.Mutex // one eviction at a time, so that each sees the room that the last one made

	mu        sync.Mutex
	dir       *descriptor.FD // nil while there is no directory
	fault     error          // why nothing can be written just now
	crowded   bool           // others have filled the disk
	ledger    ledger
	policy    *evict.Policy[entry]
	folders   map[string]*folder
	lastID    uint64
	unsaved   map[*item]struct{} // entries that are ahead of the index
	removed   []uint64           // ids to take out of the index
	lingering []*item            // discarded, but still mapped
	users     [64]int            // how many users share each bit of entry.users
	scratches map[*Scratch]struct{}
	syncing   *item // has a descriptor open for the index's sake
	fills     int64
	evictions int64
}

// Open starts a cache. It does not fail: while the disk does, reads go to their sources.
// The index is read in the background, and the first use waits for it.
func Open(options Options) *Cache {
	c := &Cache{
		options: options, loaded: make(chan struct{}), closing: make(chan struct{}),
		policy: evict.New[entry](), folders: map[string]*folder{},
		unsaved: map[*item]struct{}{}, scratches: map[*Scratch]struct{}{},
	}
	c.ready = sync.OnceFunc(func() { close(c.loaded) })
	c.janitor.Go(c.keepUp)
	return c
}

// Close saves the index. Fills that are still running are lost.
func (c *Cache) Close() {
	close(c.closing)
	c.janitor.Wait()
	c.upkeep.Lock()
	defer c.upkeep.Unlock()
	c.mu.Lock()
	if c.fault == nil {
		c.fault = errClosed
	}
	tidy := c.ledger.reserved == 0 && c.ledger.unlisted == 0
	c.mu.Unlock()
	c.save(tidy)
	c.detach()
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

// Stats returns the present state, without waiting for the index.
func (c *Cache) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := Stats{
		Limit: c.ledger.limit, Used: c.ledger.spent(), Reserved: c.ledger.reserved, Files: c.ledger.files,
		Fills: c.fills, Evictions: c.evictions, Fault: c.fault,
	}
	if s.Fault == nil && c.crowded {
		s.Fault = errCrowded
	}
	for scratch := range c.scratches {
		s.Scratch += scratch.size
	}
	return s
}

// Ready is closed once the index has been read.
func (c *Cache) Ready() <-chan struct{} { return c.loaded }

// lock takes mu, once the entries are known.
func (c *Cache) lock() {
	<-c.loaded
	c.mu.Lock()
}
