package prefetch

import (
	"strings"
	"sync"
	"syscall"
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
)

// executor carries out hints. It alone calls the tree.
type executor struct {
	tree  Tree
	cache Cache
	root  string
	ttl   func(path string) time.Duration

	mu   sync.Mutex
	kept map[string]func() (File, error) // the files that stay open for more of their chunks
}

// absolute is the path by which the cache knows a file.
func (e *executor) absolute(path string) string {
	if path == "." {
		return e.root
	}
	return strings.TrimSuffix(e.root, "/") + "/" + path
}

func (e *executor) execute(h hint) (result outcome) {
	switch h.action {
	case stat:
		result.attr, _, result.err = e.tree.Stat(h.caller, h.path)
	case list:
		result.listing, result.err = e.list(h)
	case resolve:
		result.target, result.err = e.resolve(h.caller, h.path)
	case fill:
		result = e.fill(h)
	}
	return result
}

func (e *executor) list(h hint) (*inode.Listing, error) {
	if h.onlyIfSmall {
		attr, _, err := e.tree.Stat(h.caller, h.path)
		if err != nil {
			return nil, err
		}
		if attr.Size > largeDirectory {
			return nil, errLargeDirectory
		}
	}
	return e.tree.List(h.caller, h.path, h.offset)
}

// need is what a file lacks for a program's open to be quick.
type need uint8

const (
	// needsNothing also stands for a file that nothing would help.
	needsNothing need = iota
	// needsRevalidation is for a file that has a whole copy.
	needsRevalidation
	// needsData is for a file that has no whole copy.
	needsData
)

func (e *executor) needOf(h hint) need {
	cached := e.cache.HasAnyVersion(e.absolute(h.path))
	state, err := e.tree.Inspect(h.caller, h.path)
	// A program has got to the file first, or has read it and found no room for it.
	taken := state.Busy || state.WasRead && !cached
	alwaysAsks := e.ttl(h.path) == 0 // Every open then goes to the origin, whatever is cached.
	switch {
	case err != nil || state.Ready || cached && alwaysAsks:
		return needsNothing
	case taken && h.keepOpen: // The program has yet to get to the later chunks.
		return needsData
	case taken:
		return needsNothing
	case cached:
		return needsRevalidation
	case h.freeRoom > 0 && !e.cache.HasRoom(h.freeRoom):
		return needsNothing
	}
	return needsData
}

func (e *executor) fill(h hint) outcome {
	e.cache.Load(e.absolute(h.path))
	if h.copy.Reason == cache.Expected {
		// A chunk that is cached already is brought into memory instead.
		e.cache.Prepare(e.absolute(h.path), h.copy.Chunk)
	}
	if h.copy.Reason != cache.Requested {
		need := e.needOf(h)
		if need == needsNothing {
			return outcome{}
		}
		if need == needsRevalidation && e.tree.Revalidate(h.caller, h.path) {
			return outcome{askedOrigin: true}
		}
	}
	file, err := e.open(h)
	if err != nil {
		return outcome{askedOrigin: true, err: err}
	}
	defer file.Close()
	result := e.copy(h, file)
	result.askedOrigin = true
	return result
}

func (e *executor) copy(h hint, file File) outcome {
	size := file.Version.Size
	switch {
	case file.Source == nil: // It is being written.
		return outcome{err: syscall.EBUSY}
	case size == 0:
		return outcome{complete: true}
	case h.copy.Reason == cache.Requested:
		// A whole file may take long, and programs can read along with the copy.
		file.Share()
	case file.MayBeOnTape || e.cache.Has(file.Path, file.Version):
		return outcome{}
	case h.accepts != nil && !h.accepts(size):
		return outcome{}
	}
	request := h.copy
	request.Path = file.Path
	request.Version = file.Version
	request.Source = file.Source
	complete, err := e.cache.Fill(request)
	if complete && h.pin {
		e.cache.Keep(file.Path, true)
		e.tree.Pin(h.path)
	}
	return outcome{size: size, complete: complete, err: err}
}

func (e *executor) open(h hint) (File, error) {
	if openOnce := e.keep(h); openOnce != nil {
		file, err := openOnce()
		file.Close = func() {} // That is left to closeKept.
		return file, err
	}
	file, err := e.tree.Open(h.caller, h.path)
	if err != nil || file.SettlesIn == 0 || h.copy.Reason != cache.Requested {
		return file, err
	}
	// The file has only just been written, and the user would rather wait than go without it.
	file.Close()
	time.Sleep(file.SettlesIn)
	return e.tree.Open(h.caller, h.path)
}

// keep returns the way to a file that stays open, or nil if the hint is to open its own.
func (e *executor) keep(h hint) func() (File, error) {
	if !h.keepOpen {
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.kept[h.path] == nil && len(e.kept) < maxKeptFiles {
		e.kept[h.path] = sync.OnceValues(func() (File, error) {
			file, err := e.tree.Open(h.caller, h.path)
			if err == nil {
				file.Share()
			}
			return file, err
		})
	}
	return e.kept[h.path]
}

// closeKept closes the files that have stayed open. No hint with keepOpen may be running.
func (e *executor) closeKept() {
	e.mu.Lock()
	kept := e.kept
	e.kept = map[string]func() (File, error){}
	e.mu.Unlock()
	for _, openOnce := range kept {
		if file, err := openOnce(); err == nil {
			file.Close()
		}
	}
}
