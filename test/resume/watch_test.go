package resume

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// lookEvery is no longer than a rename takes on the slow origin, which is two round trips or more.
const lookEvery = 8 * time.Millisecond

// A watcher collects the views of a directory.
type watcher struct {
	root string

	mu     sync.Mutex
	stamps string // of the last view
	last   view
	views  []view
}

func watch(root string) *watcher {
	w := &watcher{root: root}
	go func() {
		for range time.Tick(lookEvery) {
			w.now()
		}
	}()
	return w
}

// now is the present view. A walk is not atomic, so it counts only if the tree has the same stamps before and after it.
func (w *watcher) now() view {
	w.mu.Lock()
	defer w.mu.Unlock()
	for {
		before := stampsOf(w.root)
		if before == w.stamps {
			return w.last
		}
		v, err := look(w.root)
		if err == nil && stampsOf(w.root) == before {
			w.stamps = before
			w.last = v
			w.views = append(w.views, v)
			return v
		}
	}
}

// take returns the views since the last call.
func (w *watcher) take() []view {
	w.mu.Lock()
	defer w.mu.Unlock()
	views := w.views
	w.views = nil
	return views
}

func stampsOf(root string) string {
	var stamps strings.Builder
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		var stat unix.Stat_t
		err := unix.Lstat(path, &stat)
		fmt.Fprintln(&stamps, path, stat.Ino, stat.Size, stat.Ctim, err)
		return nil
	})
	return stamps.String()
}
