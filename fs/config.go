package fs

import (
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/cache"
	"stagefs/fs/internal/device"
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
