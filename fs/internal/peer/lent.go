package peer

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/internal/origin"
)

// lentFor is how long a large file stays open on the origin after a peer's request.
const lentFor = time.Second

// lentSources has the files that are open on the origin for peers. Their requests come a chunk at a
// time. An open for each would cost a round trip, and on some origins it would throw away what the
// fetches in progress have just received.
type lentSources struct {
	mu   sync.Mutex
	open map[lentKey]*lentSource
}

type lentKey struct {
	path string
	ino  uint64
}

type lentSource struct {
	file  *origin.File
	users int
}

// take returns a file that opens itself when it is first read, and that may be used until done.
func (all *lentSources) take(from *origin.Origin, path string, attr origin.Attr) (file *origin.File, done func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.open == nil {
		all.open = map[lentKey]*lentSource{}
	}
	key := lentKey{path, attr.Ino}
	source := all.open[key]
	if source == nil {
		source = &lentSource{file: from.Known(attr.Ino, unix.O_RDONLY, func() (origin.Path, bool) { return origin.At(path), true })}
		all.open[key] = source
	}
	source.users++
	release := func() { all.release(key) }
	if attr.Size <= cache.ChunkSize {
		return source.file, release
	}
	return source.file, func() { time.AfterFunc(lentFor, release) }
}

func (all *lentSources) release(key lentKey) {
	all.mu.Lock()
	source := all.open[key]
	source.users--
	unused := source.users == 0
	if unused {
		delete(all.open, key)
	}
	all.mu.Unlock()
	if unused {
		source.file.Close()
	}
}
