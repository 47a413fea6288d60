package cache

import (
	"errors"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/evict"
	"stagefs/internal/descriptor"
	"stagefs/internal/lean"
)

// Version tells one content of a path from another. Times are in nanoseconds.
type Version struct {
	Inode        uint64
	Size         int64
	Mtime, Ctime int64
}

type item = evict.Item[entry]

// entry is the copy of one version. Cache.mu guards it.
type entry struct {
	folder  *folder
	name    string
	version Version
	id      uint64    // names its file, and is the time of its making
	ctime   int64     // of its file, once complete
	partial *chunkSet // the chunks present; nil once all are
	use     *use      // nil while nothing has it open
	users   uint64    // a bit for each live mount that has used it
	pins    uint16

	onDisk   bool // it has a file, and is charged for that
	unlisted bool // its path no longer leads to it; it goes with its last use
	broken   bool // its file is not to be believed
	ahead    bool // fetched on a guess, and not yet read
}

// folder holds the entries of one origin directory, so that its path is stored once.
type folder struct {
	path    string // ends in a slash
	entries lean.Table[string, item, byName]
}

type byName struct{}

func (byName) Key(it *item) string { return it.Value.name }

// use is the state of an entry that is open.
type use struct {
	count   int // readers and fetches
	fetches map[int64]*fetch

	writing sync.RWMutex // a write and the stamp that follows it are one step
	file    descriptor.Cell
	created bool // guarded by writing

	opening sync.Mutex // also guards the rest
	leased  *descriptor.FD
	senders int // those who rely on leased's lease
}

func (u *use) closeFile() {
	if fd := u.file.Take(); fd != nil {
		fd.Release()
	}
}

func (e *entry) path() string { return e.folder.path + e.name }

func (e *entry) chunks() int64 { return (e.version.Size + ChunkSize - 1) / ChunkSize }

func (e *entry) has(chunk int64) bool { return e.partial == nil || e.partial.has(chunk) }

func (e *entry) chunkLength(chunk int64) int64 { return min(ChunkSize, e.version.Size-chunk*ChunkSize) }

// present is how many of the version's bytes are in the copy.
func (e *entry) present() int64 {
	if e.partial == nil {
		return e.version.Size
	}
	bytes := e.partial.count * ChunkSize
	if last := e.chunks() - 1; e.partial.has(last) {
		bytes -= ChunkSize - e.chunkLength(last)
	}
	return bytes
}

func splitPath(path string) (dir, name string) {
	at := strings.LastIndexByte(path, '/') + 1
	return path[:at], path[at:]
}

func (c *Cache) find(path string) *item {
	dir, name := splitPath(path)
	if f := c.folders[dir]; f != nil {
		return f.entries.Get(name)
	}
	return nil
}

// list makes an empty entry the one that path leads to.
func (c *Cache) list(path string, version Version) *item {
	dir, name := splitPath(path)
	f := c.folders[dir]
	if f == nil {
		f = &folder{path: strings.Clone(dir)}
		c.folders[f.path] = f
	}
	it := &item{Value: entry{folder: f, name: strings.Clone(name), version: version}}
	f.entries.Add(it)
	return it
}

// newID never repeats an id, even after the index is lost.
func (c *Cache) newID() uint64 {
	c.lastID = max(c.lastID+1, uint64(time.Now().UnixMicro()))
	return c.lastID
}

// unlist takes an entry off its path. If it is idle, it is returned for the caller to dispose of.
func (c *Cache) unlist(it *item) []*item {
	e := &it.Value
	if e.unlisted {
		return nil
	}
	e.unlisted = true
	c.policy.Remove(it)
	delete(c.unsaved, it)
	if e.folder.entries.Delete(e.name); e.folder.entries.Len() == 0 {
		delete(c.folders, e.folder.path)
	}
	if e.onDisk {
		c.removed = append(c.removed, e.id)
		c.ledger.unlisted += c.ledger.charge(e)
	}
	if e.use != nil || !e.onDisk {
		return nil
	}
	return []*item{it}
}

// hold keeps an entry from eviction.
func (c *Cache) hold(it *item) *use {
	if it.Value.use == nil {
		it.Value.use = &use{created: it.Value.onDisk}
		c.policy.Remove(it)
	}
	it.Value.use.count++
	return it.Value.use
}

// release undoes hold. It takes mu itself.
func (c *Cache) release(it *item) {
	e := &it.Value
	c.mu.Lock()
	u := e.use
	if u.count--; u.count > 0 {
		c.mu.Unlock()
		return
	}
	// The file closes before the entry can be evicted, or its blocks would outlast their charge.
	u.closeFile()
	e.use = nil
	var doomed []*item
	switch {
	case e.unlisted && e.onDisk:
		doomed = []*item{it}
	case e.present() == 0:
		doomed = c.unlist(it)
	default:
		c.rank(it)
	}
	c.mu.Unlock()
	c.dispose(doomed)
}

// rank gives an idle entry its place in the order of eviction.
func (c *Cache) rank(it *item) {
	switch e := &it.Value; {
	case e.use != nil || e.unlisted || e.pins > 0:
		c.policy.Remove(it)
	case e.users == 0:
		c.policy.Abandon(it)
	default:
		c.policy.Use(it)
	}
}

// condemn gives up on an open entry's file. Its readers start another.
func (c *Cache) condemn(it *item, cause error) {
	c.mu.Lock()
	known := it.Value.broken || c.fault != nil
	it.Value.broken = true
	c.unlist(it)
	c.mu.Unlock()
	if errors.Is(cause, unix.EIO) || errors.Is(cause, unix.EROFS) {
		c.setFault(cause)
	} else if !known {
		c.options.Log.Warn("a cached copy is damaged, so the origin is read", "file", it.Value.path(), "cause", cause)
	}
}
