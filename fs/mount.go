package fs

import (
	"errors"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/cache"
	"stagefs/fs/internal/device"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/process"
	"stagefs/internal/await"
	"stagefs/internal/origin"
)

// Mount serves one FUSE connection.
type Mount struct {
	config   Config
	origin   *origin.Origin
	prefix   string // the origin's path, ending in a slash
	device   *device.Device
	user     *cache.User
	counts   counts
	started  time.Time
	stopping chan struct{}
	stop     func()

	frozen      bool // the kernel opens and closes files without telling us
	passthrough bool
	releasing   atomic.Int32 // RELEASE requests in hand
	prefetching atomic.Int32 // plans in use, whose nodes must stay
	guessing    chan struct{}

	mu         sync.Mutex
	later      []func() // to run when mu is released
	journal    *journal.Journal
	fields     journal.Fields
	journalErr error // the last
	table
	handles    map[uint64]*handle
	streams    map[uint64]*stream
	unopened   map[*node]struct{} // files that a frozen mount is reading
	saves      map[*node]struct{}
	absent     map[place]instant // names that the kernel remembers as missing, and until when
	retrying   map[process.Thread]refusal
	changing   map[process.Thread]struct{} // ours, and those of earlier daemons
	retired    map[uint64]instant          // inodes that a writer is about to open
	renamed    map[uint64]bool             // requests that earlier daemons carried out
	statfs     *fuse.StatfsOut
	saveErrors []string
}

// handler is the Mount as go-fuse sees it.
type handler struct {
	fuse.RawFileSystem
	*Mount
}

// Start serves a mount, from where an earlier daemon left it if one did.
func Start(config Config) (*Mount, error) {
	m := &Mount{
		config: config, origin: config.Origin, started: time.Now(), stopping: make(chan struct{}),
		prefix:   strings.TrimSuffix(config.OriginPath, "/") + "/",
		guessing: make(chan struct{}, maxGuesses), table: newTable(),
		handles: map[uint64]*handle{}, streams: map[uint64]*stream{}, unopened: map[*node]struct{}{},
		saves: map[*node]struct{}{}, absent: map[place]instant{},
		retrying: map[process.Thread]refusal{}, changing: map[process.Thread]struct{}{}, retired: map[uint64]instant{},
	}
	m.stop = sync.OnceFunc(func() { close(m.stopping) })
	m.user = config.Cache.NewUser(&m.counts.Counters)
	var deviceErr error
	if m.device, deviceErr = device.Open(config.Device, config.Requests, handler{fuse.NewDefaultRawFileSystem(), m}, m.options()); deviceErr == nil {
		m.frozen = m.wantsFrozen() && m.device.Has(fuse.CAP_NO_OPEN_SUPPORT)
		m.passthrough = m.device.MayPassThrough()
	}
	if err := errors.Join(deviceErr, m.restore()); err != nil {
		m.release()
		return nil, err
	}
	config.Group.join(m)
	m.device.Serve()
	go m.keepHouse()
	// No path's lookup asks for the root's attributes, and in an outage it would be too late.
	m.briefly(50*time.Millisecond, func() { _ = m.refresh(m.self(), m.root) })
	return m, nil
}

// locked runs f with mu, as one step in the journal, and then what f has put off.
func (m *Mount) locked(f func()) {
	var later []func()
	func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		defer m.journal.Commit()
		f()
		later, m.later = m.later, nil
	}()
	for _, work := range later {
		work()
	}
}

// after puts off work that may block until mu is released.
func (m *Mount) after(work func()) { m.later = append(m.later, work) }

// background runs work on a goroutine whose panic does not end the other mounts.
func (m *Mount) background(work func()) { go m.survive(work) }

// briefly waits for work, but not for long. A notification waits for kernel locks, and their
// holder may be waiting for this very request.
func (m *Mount) briefly(limit time.Duration, work func()) {
	await.AtMost(limit, func() { m.survive(work) })
}

func (m *Mount) survive(work func()) {
	defer func() {
		if cause := recover(); cause != nil {
			m.config.Log.Error("panic in the background", "cause", cause, "stack", string(debug.Stack()))
		}
	}()
	work()
}
