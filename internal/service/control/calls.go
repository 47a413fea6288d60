package control

import (
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/treedir"
)

// Between a keeper and the processes that it starts, on the socket pair that they inherit.
const (
	// Started is a server's first message. It brings a lifeline: a pipe that ends when the process
	// dies, even if a thread of it is stuck.
	Started rpc.Event[Handover] = "started"
	// Connect brings a server the connection for one mount.
	Connect rpc.Event[Handover] = "connect"
	// GaveUp says why a daemon cannot start.
	GaveUp rpc.Event[string] = "gave-up"
)

// Handover is a message that has only descriptors.
type Handover struct{ rpc.Descriptors }

// Between a keeper and its server, on a mount's connection. The keeper may also make any call that
// a command can make on the mount.
const (
	// Attach hands over a mount, and is answered when that is usable.
	Attach rpc.Method[AttachRequest, rpc.Empty] = "attach"
	// Hold gives the keeper a descriptor to keep, in place of any under that key. Before Attach, it
	// gives a new server those that earlier servers left.
	Hold rpc.Event[Held] = "hold"
	// Drop has the keeper close the descriptor under a key.
	Drop rpc.Event[string] = "drop"
	// Ended brings the keeper the mount's last figures. No other server is to follow.
	Ended rpc.Event[MountStatus] = "ended"
	// Ping is answered at once, by a keeper or a daemon.
	Ping rpc.Method[rpc.Empty, rpc.Empty] = "ping"
)

// Held is one descriptor and its key.
type Held struct {
	rpc.Descriptors
	Key string
}

// AttachRequest has the descriptors that are numbered below, and then those of the two that it
// says it has.
type AttachRequest struct {
	rpc.Descriptors
	Mount  MountSpec
	Resume bool // a server has served this mount before

	HasMountDir bool // the mount's locked directory in the cache, unless that disk is failing
	HasClone    bool // a clone of the device, made in the user namespace that opened it
}

// The descriptors of every AttachRequest. The keeper holds them for the mount's life.
const (
	FileDevice   = iota // /dev/fuse, mounted, with nothing read from it by the keeper
	FileOrigin          // the origin's root, O_PATH
	FileRequests        // memory, empty at first: requests that are not yet answered
	FileJournal         // memory, empty at first: nodes and handles
	// FileWithheld is memory in which a server lists the keys whose Hold or Drop it has yet to send,
	// each ended by a NUL. If it dies, what the keeper has under those keys may be the wrong file.
	FileWithheld
	FileCount
)

// Calls on a mount. Paths are relative to the mount's root, which is ".".
const (
	// Describe says where the mount's cache is, and gives the mount's figures.
	Describe rpc.Method[rpc.Empty, Description] = "describe"
	// Settle is answered once the saves of closed files have reached the origin.
	Settle rpc.Method[rpc.Empty, rpc.Empty] = "settle"
	// JobSignalled says that the job got a signal at that time, which may have cut saves short.
	JobSignalled rpc.Method[time.Time, rpc.Empty] = "job-signalled"
	// JobEnded says how the job ended. Without it, the job counts as having failed when the mount ends.
	JobEnded rpc.Method[JobOutcome, rpc.Empty] = "job-ended"
	// HideRights says that programs in a user namespace are about to use the mount; see MountSpec.OneUser.
	HideRights rpc.Method[rpc.Empty, rpc.Empty] = "hide-rights"
	// Distrust has the mount ask the origin again about all that it knows.
	Distrust rpc.Method[rpc.Empty, rpc.Empty] = "distrust"
	// End comes after unmounting, on a connection made before it, to the keeper or else to the server.
	// The mount is served no more, unless files are still open through another namespace.
	End rpc.Method[EndRequest, EndReply] = "end"

	// AddPaths brings a part of the paths for the connection's Prefetch.
	AddPaths rpc.Event[PathList] = "add-paths"
	// Prefetch copies what is under those paths, until that is done or the caller hangs up.
	Prefetch rpc.Method[PrefetchRequest, rpc.Empty] = "prefetch"
	// Planned comes from the server before it copies anything, and Progressed afterwards.
	Planned    rpc.Event[Plan]     = "planned"
	Progressed rpc.Event[Progress] = "progressed"
)

// Description is a mount as its server sees it.
type Description struct {
	Report   Report
	CacheDir Path
	Address  rpc.Address // the cache's
	// Guest says that root made the mount for the caller, who may reach no other process of the
	// cache. The server makes [Inspect] for such a caller.
	Guest bool
}

// JobOutcome is how and when a job ended.
type JobOutcome struct {
	At        time.Time
	Succeeded bool
}

// EndRequest with Force ends a mount even if files are open.
type EndRequest struct{ Force bool }

// EndReply with InUse says that the mount lives on until its files are closed.
type EndReply struct{ InUse bool }

// PrefetchRequest with Pin keeps the files cached for as long as the mount lives.
type PrefetchRequest struct{ Pin bool }

// Plan is all that a prefetch was asked for, and the most bytes that can fit.
type Plan struct {
	All  Tally
	Room int64
}

// Progress is what a prefetch has done so far, with a warning for each path that has failed since the last.
type Progress struct {
	Done     Tally
	Warnings []string
}

// Calls on a mount or on a daemon. A daemon takes absolute paths of origins.
const (
	// Inspect gives the daemon's own part of a status.
	Inspect rpc.Method[rpc.Empty, Inspection] = "inspect"
	// CachedUnder says what is cached at and under a path.
	CachedUnder rpc.Method[Path, PathStatus] = "cached-under"
	// Evict forgets the data and metadata at and under paths.
	Evict rpc.Method[PathList, Tally] = "evict"
)

// Inspection is what a daemon knows by itself.
type Inspection struct {
	Daemon DaemonStatus
	Cache  CacheStatus
	Trees  []TreeStatus
	// Remembered has the last figures that each mount gave the daemon.
	Remembered []Report
}

// Calls on a daemon.
const (
	// Join comes from a keeper. The daemon lives for as long as that connection stays open.
	Join rpc.Method[JoinRequest, Welcome] = "join"
	// CachedByOrigin says what is cached of each origin, the largest first.
	CachedByOrigin rpc.Method[rpc.Empty, []PathStatus] = "cached-by-origin"
	// Clean drops every entry that is not in use.
	Clean rpc.Method[rpc.Empty, Tally] = "clean"
	// GiveWay evicts for a reservation of root's.
	GiveWay rpc.Method[GiveWayRequest, rpc.Empty] = "give-way"
	// ResizeTree reserves room for a tree that is being made, and says what it has taken. It may be repeated.
	ResizeTree rpc.Method[ResizeRequest, ResizeReply] = "resize-tree"
)

// GiveWayRequest says what is to be free on the cache's disk, and whether pinned files may go for that.
type GiveWayRequest struct {
	Free    treedir.Size
	PinsToo bool
}

// ResizeRequest gives the totals of a generation.
type ResizeRequest struct {
	Name  string
	Usage treedir.Usage
}

// ResizeReply has nothing set if the room is granted.
type ResizeReply struct {
	Lacking treedir.Size // what eviction cannot free
	Failure string       // why no room can be had at all
	Closing bool         // the daemon is ending, so its successor has to be asked
}

// JoinRequest describes a keeper's mount.
type JoinRequest struct {
	Cache  CacheSpec // what the mount asked for; a difference is a warning
	Mount  MountSpec
	Resume bool // the mount has had a daemon before
}

// Welcome brings the daemon's lifeline.
type Welcome struct {
	rpc.Descriptors
	Cache    CacheSpec // the limits in force, to start a successor with
	Warnings []string
}

// Reports is the one call at a [ServersAddress]. It gives the figures of that server's mounts.
const Reports rpc.Method[rpc.Empty, []Report] = "reports"

// Report is one mount's figures.
type Report struct {
	ID    string
	Made  time.Time // orders the mounts of a status
	Mount MountStatus
	// Unlisted says that the mount only keeps room for a job's outputs, and has no figures to show.
	Unlisted bool
}

// Tally counts files and their bytes.
type Tally struct {
	Files   int64 `json:"files"`
	Bytes   int64 `json:"bytes"`
	Skipped int64 `json:"skipped,omitempty"` // files left as they were: in use, or without room
	Failed  int64 `json:"failed,omitempty"`
}

// Add adds another tally's counts.
func (t *Tally) Add(other Tally) {
	t.Files += other.Files
	t.Bytes += other.Bytes
	t.Skipped += other.Skipped
	t.Failed += other.Failed
}
