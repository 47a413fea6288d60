package prefetch

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

const root = "/origin"

// fake is a tree and a cache in memory. Set it up before the prefetcher starts.
type fake struct {
	attrs   map[string]origin.Attr
	entries map[string][]origin.DirEntry
	links   map[string]string
	states  map[string]FileState
	onTape  map[string]bool
	splits  bool // a directory comes in several listings
	full    bool
	onFill  func(cache.Fill) // may wait
	onList  func()           // may wait

	mu     sync.Mutex
	calls  map[string]int // by "verb path"
	totals map[string]int // by verb
	cached map[string]bool
}

func newFake() *fake {
	return &fake{
		attrs: map[string]origin.Attr{".": {Mode: syscall.S_IFDIR}}, entries: map[string][]origin.DirEntry{},
		links: map[string]string{}, states: map[string]FileState{}, onTape: map[string]bool{},
		calls: map[string]int{}, totals: map[string]int{}, cached: map[string]bool{},
	}
}

func everywhere(ttl time.Duration) func(string) time.Duration {
	return func(string) time.Duration { return ttl }
}

func (f *fake) start(t *testing.T, ttl time.Duration) *Prefetcher {
	p := New(Options{Tree: f, Cache: f, Root: root, TTL: everywhere(ttl), Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(p.Stop)
	return p
}

func (f *fake) add(path string, attr origin.Attr) {
	dir, name := split(path)
	if _, exists := f.attrs[dir]; !exists {
		f.add(dir, origin.Attr{Mode: syscall.S_IFDIR})
	}
	f.attrs[path] = attr
	f.entries[dir] = append(f.entries[dir], origin.DirEntry{Name: name, Kind: attr.Kind()})
}

func (f *fake) addFiles(dir string, count int, size int64) (paths []string) {
	for i := range count {
		paths = append(paths, fmt.Sprintf("%s/%04d", dir, i))
		f.add(paths[i], origin.Attr{Mode: syscall.S_IFREG, Size: size})
	}
	return paths
}

func (f *fake) addLink(path, target string) {
	f.add(path, origin.Attr{Mode: syscall.S_IFLNK})
	f.links[path] = target
}

func (f *fake) note(verb, path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls[verb+" "+relative(path)]++
	f.totals[verb]++
}

func relative(path string) string { return strings.TrimPrefix(path, root+"/") }

// count gives the number of calls of a verb, or of "verb path".
func (f *fake) count(call string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.totals[call] + f.calls[call]
}

func (f *fake) expect(t *testing.T, want map[string]int) {
	t.Helper()
	for call, times := range want {
		if got := f.count(call); got != times {
			t.Errorf("%q was called %d times, not %d", call, got, times)
		}
	}
}

func (f *fake) listing(dir string) *inode.Listing { return inode.NewListing(f.entries[dir], nil) }

func (f *fake) Stat(_ origin.Caller, path string) (origin.Attr, string, error) {
	f.note("stat", path)
	attr, exists := f.attrs[path]
	if !exists {
		return attr, "", syscall.ENOENT
	}
	return attr, f.links[path], nil
}

func (f *fake) List(_ origin.Caller, path string, offset uint64) (*inode.Listing, error) {
	f.note("list", path)
	if f.onList != nil {
		f.onList()
	}
	lister := inode.NewLister(offset)
	if f.splits && offset == 0 {
		overfill(lister)
	}
	lister.Add(f.entries[path]...)
	return lister.Finish(nil), nil
}

// overfill makes a lister leave a part of the directory to the next listing, as a million names would.
func overfill(lister *inode.Lister) {
	padding := strings.Repeat("x", 1<<20)
	for i := range 58 {
		lister.Add(origin.DirEntry{Name: fmt.Sprint(padding, i)})
	}
	lister.DeleteFunc(func(origin.DirEntry) bool { return true })
}

func (f *fake) Inspect(_ origin.Caller, path string) (FileState, error) { return f.states[path], nil }

func (f *fake) Open(_ origin.Caller, path string) (File, error) {
	f.note("open", path)
	return File{
		Path: root + "/" + path, Version: cache.Version{Size: f.attrs[path].Size}, Source: f, MayBeOnTape: f.onTape[path],
		Share: func() {}, Close: func() { f.note("close", path) },
	}, nil
}

func (f *fake) Revalidate(_ origin.Caller, path string) bool {
	f.note("revalidate", path)
	return true
}

func (f *fake) Pin(path string) { f.note("pin", path) }

func (f *fake) Read(int64, int, func() error) ([]byte, func(), error) { return nil, nil, syscall.EIO }

func (f *fake) Load(string) {}

func (f *fake) Has(path string, _ cache.Version) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.cached[relative(path)]
}

func (f *fake) HasAnyVersion(path string) bool { return f.Has(path, cache.Version{}) }

func (f *fake) HasRoom(int64) bool { return !f.full }

func (f *fake) Room() cache.Room { return cache.Room{Bytes: 1 << 30} }

func (f *fake) Prepare(path string, _ int64) { f.note("prepare", path) }

func (f *fake) Keep(path string, _ bool) { f.note("keep", path) }

func (f *fake) Fill(request cache.Fill) (bool, error) {
	f.note("fill", request.Path)
	if f.onFill != nil {
		f.onFill(request)
	}
	if f.full {
		return false, nil
	}
	if request.Progress != nil {
		if err := request.Progress(request.Version.Size); err != nil {
			return false, err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cached[relative(request.Path)] = request.Reason != cache.Expected
	return true, nil
}
