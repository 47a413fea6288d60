package fs

import (
	"errors"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/device"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/process"
	"stagefs/internal/origin"
)

// Forever is the TTL that never runs out.
const Forever = time.Duration(math.MaxInt64)

// Keeper holds what has to outlive the daemon.
type Keeper interface {
	// Hold keeps a duplicate of fd under key, until Drop.
	Hold(key string, fd int)
	Drop(key string)
	// NoteSave records a hidden sibling's absolute path, for removal after a crash.
	NoteSave(key, path string, as *origin.Identity)
	ForgetSave(key string)
}

// Config describes a mount. The Mount takes over its descriptors, its Origin and its Scratch.
type Config struct {
	ID         string // unique among all mounts of the origin, on any node
	Origin     *origin.Origin
	OriginPath string
	Number     string // the mount's "major:minor", if that is known
	Cache      *cache.Cache
	Scratch    *cache.Scratch // set for a scratch mount, whose files are not cached
	Group      *Group
	Keeper     Keeper
	Log        *slog.Logger

	Device, Requests, Journal int            // the connection, and the two pieces of shared memory
	Held                      map[string]int // what earlier daemons gave the Keeper

	User       *origin.Identity // who the origin sees; nil for the daemon's own user
	AllowOther bool             // the kernel admits every user
	OwnIDs     bool             // show every file as the daemon's user's

	ReadOnly      bool
	TTL           time.Duration
	Timeout       time.Duration
	Atomic        []string
	LocalLocks    bool
	NoPassthrough bool
}

// Mount serves one FUSE connection.
type Mount struct {
	config   Config
	origin   *origin.Origin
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
	retired    map[uint64]instant // inodes that a writer is about to open
	renamed    map[uint64]bool    // requests that earlier daemons carried out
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
		guessing: make(chan struct{}, maxGuesses), table: newTable(),
		handles: map[uint64]*handle{}, streams: map[uint64]*stream{}, unopened: map[*node]struct{}{},
		saves: map[*node]struct{}{}, absent: map[place]instant{},
		retrying: map[process.Thread]refusal{}, retired: map[uint64]instant{},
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

func (m *Mount) wantsFrozen() bool {
	return m.config.ReadOnly && m.config.TTL == Forever && !m.config.AllowOther
}

func (m *Mount) options() *fuse.MountOptions {
	options := &fuse.MountOptions{
		Name: "stagefs", MaxWrite: device.MaxWrite, DisableReadDirPlus: true,
		// Reads that wait for the origin count against this, and must not hold up cached ones.
		MaxBackground: 1024, CongestionThreshold: 1024,
		// Without RELEASE, a lock on the origin would never be dropped.
		EnableLocks:          !m.config.LocalLocks && !m.wantsFrozen(),
		EnableSymlinkCaching: m.config.TTL > 0,
		// The origin applies the umask and clears set-id bits, as it would without us.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_DONT_MASK | fuse.CAP_HANDLE_KILLPRIV | fuse.CAP_HANDLE_KILLPRIV_V2,
		// This would ask for the attributes before every read.
		DisabledCapabilities: fuse.CAP_AUTO_INVAL_DATA,
		Logger:               slog.NewLogLogger(m.config.Log.Handler(), slog.LevelDebug),
		PanicHandler: func(cause any) fuse.Status {
			m.config.Log.Error("panic while serving a request", "cause", cause, "stack", string(debug.Stack()))
			return fuse.EIO
		},
	}
	if m.config.NoPassthrough || m.config.Scratch != nil || m.wantsFrozen() || os.Geteuid() != 0 {
		options.DisabledCapabilities |= fuse.CAP_PASSTHROUGH
	}
	return options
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
func (m *Mount) background(work func()) {
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				m.config.Log.Error("panic in the background", "cause", cause, "stack", string(debug.Stack()))
			}
		}()
		work()
	}()
}

// briefly waits for work, but not for long. A notification waits for kernel locks, and their
// holder may be waiting for this very request.
func (m *Mount) briefly(limit time.Duration, work func()) {
	done := make(chan struct{})
	m.background(func() { defer close(done); work() })
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-done:
	case <-timer.C:
	}
}

// Unmounted is closed once the kernel has let go of the mount.
func (m *Mount) Unmounted() <-chan struct{} { return m.device.Gone() }

// Pause stops serving, for another daemon to take over. Requests that are still unanswered
// after a short wait, such as waits for a lock, are left for it.
func (m *Mount) Pause() {
	m.device.Stop(time.Second)
	m.locked(m.recordCounts)
}

// End stops serving for good. If the kernel has let go, it publishes the saves whose RELEASE
// was lost on the way; any other pending save is discarded.
func (m *Mount) End() {
	m.device.Stop(0)
	m.Settle(endPatience)
	m.endSaves()
	m.config.Group.leave(m)
	m.release()
}

// endPatience is how long the end of a mount waits for the origin.
const endPatience = 10 * time.Second

func (m *Mount) release() {
	m.stop()
	m.origin.Close()
	if m.device != nil { // Those who were waiting for the origin get their answer.
		m.device.Stop(time.Second)
	}
	m.locked(func() {
		for _, h := range m.handles {
			m.closeHandle(h)
		}
		for n := range m.unopened {
			m.closeFile(n)
		}
		for id := range m.streams {
			m.closeStream(id)
		}
		if m.journal != nil {
			m.journal.Close()
		}
	})
	for _, fd := range m.config.Held {
		_ = unix.Close(fd)
	}
	if m.device != nil {
		m.device.Close()
	}
	m.user.Close()
	if m.config.Scratch != nil {
		m.config.Scratch.Close()
	}
}

// Settle waits, that long at most, for the files that have been closed to be done with, unless
// the origin is away. The kernel reports a last close only after it has returned.
func (m *Mount) Settle(limit time.Duration) {
	end := time.Now().Add(limit)
	for time.Sleep(2 * time.Millisecond); m.releasing.Load() > 0 && m.origin.Down() == nil && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
}
