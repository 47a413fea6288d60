package fs

import (
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/cache"
	"stagefs/fs/internal/device"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/kind"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/rights"
	"stagefs/fs/internal/save"
	"stagefs/internal/origin"
	"stagefs/internal/service/control"
)

// Forever is the TTL that never runs out.
const Forever = inode.Forever

// SaveNote says what to do with the temporary file of a save that never ends.
type SaveNote = save.Note

// Keeper holds what has to outlive the server.
type Keeper interface {
	// Hold keeps a duplicate of fd under key, until Drop.
	Hold(key string, fd int)
	Drop(key string)
	// NoteSave records how to clear up after a save if everything is killed, until ForgetSave.
	NoteSave(key string, note SaveNote)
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
	Group      Group
	Keeper     Keeper
	Log        *slog.Logger

	Device, Requests, Journal int            // the connection, and the two pieces of shared memory
	Held                      map[string]int // what earlier servers gave the Keeper

	User       *origin.Identity // who the origin sees; nil for the server's own user
	AllowOther bool             // the kernel admits every user
	OneUser    bool             // programs are in a user namespace that maps one user and one group
	OwnIDs     bool             // show every file as the server's user's

	ReadOnly      bool
	TTL           time.Duration
	Timeout       time.Duration
	Atomic        []string
	LocalLocks    bool
	NoPassthrough bool

	// Trusted are directories, relative to the origin, that have a TTL although the mount has none.
	Trusted []string
	// Mask, if set, makes a read-only mount the lower layer of an overlay; see [control.MountSpec].
	Mask string
	// KeepPrevious keeps the file that a save replaces until the job's outcome is known.
	KeepPrevious bool
	// TraceFile, if any, has what an earlier start of the job read, which is fetched ahead.
	// With WriteTrace, this start is recorded there, without the files that have a name in Input.
	TraceFile  string
	WriteTrace bool
	Input      []string
	// Tally, if set, asks for [Mount.Usage].
	Tally *control.TallySpec
	// Peers, if any, are asked before the origin. They go with ReadOnly.
	Peers Peers
	// FindCaller turns the thread id in a request into the one that this process's /proc shows,
	// or into zero. It is nil if the mount was made in this process's PID namespace.
	FindCaller func(thread uint32) uint32
}

// CloneKey is the key in Held of a clone of the connection (FUSE_DEV_IOC_CLONE), which the keeper
// holds for the mount's life. Before Linux 6.2, only the user namespace that opened the connection
// can clone it. Without this key the mount tries to make a clone itself.
const CloneKey = "clone"

func (c Config) kind() kind.Request {
	return kind.Request{
		Scratch: c.Scratch != nil, ReadOnly: c.ReadOnly, TTLForever: c.TTL == Forever,
		LocalLocks: c.LocalLocks, NoPassthrough: c.NoPassthrough, Root: request.OwnUID == 0,
	}
}

func (c Config) isLowerLayer() bool { return c.Mask != "" }

// actsAsEachCaller reports whether this is root's mount for all users.
func (c Config) actsAsEachCaller() bool { return c.AllowOther && c.User == nil && request.OwnUID == 0 }

// usablePeers is nil for a mount that acts as others, since a peer has one user's rights.
func (c Config) usablePeers() Peers {
	if !c.ReadOnly || c.User != nil || c.actsAsEachCaller() {
		return nil
	}
	return c.Peers
}

func (c Config) rights() rights.Config {
	view := rights.Config{OneUser: c.OneUser, OwnIDs: c.OwnIDs, Private: c.Scratch != nil, Lower: c.isLowerLayer(), GID: request.OwnGID}
	if c.User != nil {
		view.GID = c.User.GID
	}
	return view
}

// options is what to ask of the kernel.
func (c Config) options(policy kind.Policy) *fuse.MountOptions {
	options := &fuse.MountOptions{
		Name: "stagefs", MaxWrite: device.MaxWrite,
		// At a TTL of zero no attribute is fresh enough to come with a listing. In a lower layer,
		// each name that came with attributes would have to be kept.
		DisableReadDirPlus: c.TTL == 0 || c.isLowerLayer(),
		// Reads that wait for the origin count against this, and must not hold up cached ones.
		MaxBackground: 1024, CongestionThreshold: 1024,
		EnableLocks:          policy.OriginLocks,
		EnableSymlinkCaching: c.TTL > 0,
		// The origin applies the umask and clears set-id bits, as it would without us.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_DONT_MASK | fuse.CAP_HANDLE_KILLPRIV | fuse.CAP_HANDLE_KILLPRIV_V2 |
			fuse.CAP_DIRECT_IO_ALLOW_MMAP,
		// It would give du no attributes with its listings.
		DisabledCapabilities: fuse.CAP_READDIRPLUS_AUTO,
		Logger:               slog.NewLogLogger(c.Log.Handler(), slog.LevelDebug),
		PanicHandler: func(cause any) fuse.Status {
			c.Log.Error("panic while serving a request", "cause", cause, "stack", string(debug.Stack()))
			return fuse.EIO
		},
	}
	if !policy.Shared() {
		options.DisabledCapabilities |= fuse.CAP_AUTO_INVAL_DATA
	}
	if !policy.Passthrough {
		options.DisabledCapabilities |= fuse.CAP_PASSTHROUGH
	}
	return options
}
