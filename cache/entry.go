package cache

import (
	"iter"
	"strings"
	"time"

	"stagefs/evict"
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

func (e *entry) path() string { return e.folder.path + e.name }

func (e *entry) chunks() int64 { return (e.version.Size + ChunkSize - 1) / ChunkSize }

func (e *entry) has(chunk int64) bool { return e.partial == nil || e.partial.has(chunk) }

func (e *entry) hasRange(off, size int64) bool {
	for chunk := off / ChunkSize; e.partial != nil && chunk*ChunkSize < off+size; chunk++ {
		if !e.partial.has(chunk) {
			return false
		}
	}
	return true
}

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

// under yields the entries at and below path. The loop's body may unlist the one it is given.
func (c *Cache) under(path string) iter.Seq[*item] {
	return func(yield func(*item) bool) {
		if it := c.find(path); it != nil && !yield(it) {
			return
		}
		prefix := strings.TrimSuffix(path, "/") + "/"
		for dir, f := range c.folders {
			if !strings.HasPrefix(dir, prefix) {
				continue
			}
			for it := range f.entries.All() {
				if !yield(it) {
					return
				}
			}
		}
	}
}
