package control

import "time"

// Protocol numbers all that processes say to each other: these messages, and those of the ledger
// and the relay. Processes with different numbers refuse each other, so raise it in each release
// that changes a message. Only the form of [Hello] never changes.
const Protocol = 2

// Op says what a message asks or tells.
type Op string

// OpReport may be sent to a cache's address or a mount's, and is the one request on [Address.Mounts].
// It is answered from what the process knows by itself: with Reports, and by a daemon also with
// a Status that has no mounts.
const OpReport Op = "report"

// Requests on a cache's address.
const (
	// OpJoin comes from a keeper, with the Cache and Mount of an Attach and no descriptors. The
	// answer has Cache (the limits in force, to start a successor with), Warnings, and the daemon's
	// lifeline, as for OpAttach. The daemon lives for as long as the connection stays open.
	OpJoin Op = "join"
	// OpContents is answered with a Status that has no mounts. It has Path if Paths names one
	// absolute path of an origin, and otherwise Origins. OpEvict takes such paths here too.
	OpContents Op = "contents"
	// OpLedger and OpRelay come from a server, and have no answer. From then on the connection
	// speaks the protocol of package cache or package relay.
	OpLedger Op = "ledger"
	OpRelay  Op = "relay"
	// OpClean drops every entry that is not in use, and is answered with Tally.
	OpClean Op = "clean"
)

// What a keeper sends to its server.
const (
	// OpConnect brings a new connection, on the socket that the server was started with.
	OpConnect Op = "connect"
	// OpAttach hands over a mount, on such a connection; see Attach. The answer has one descriptor,
	// the lifeline: a pipe that ends when the process dies, even if a thread of it is stuck. The
	// connection then stays open.
	OpAttach Op = "attach"
)

// Requests on a mount's address. Paths are relative to the mount's root, which is ".".
const (
	// OpStatus is answered with Status, which has every mount of the cache. Paths may name one path
	// in the mount, which fills in Status.Path, and Only leaves out the other mounts.
	OpStatus Op = "status"
	// OpSettle is answered once the saves of closed files have reached the origin.
	OpSettle Op = "settle"
	// OpSignalled says that the job got a signal at the time At, which may have cut saves short.
	OpSignalled Op = "signalled"
	// OpJobSucceeded and OpJobFailed say how the job ended at the time At. Without either, it counts as
	// having failed when the mount ends.
	OpJobSucceeded Op = "job-succeeded"
	OpJobFailed    Op = "job-failed"
	// OpEnd is sent after unmounting, on a connection made before it, or by the keeper on
	// its own. The server stops serving unless files are still open through another
	// namespace (with Force, even then). The answer is OpEnded, or OpInUse.
	OpEnd Op = "end"
	// OpHideRights says that programs in a user namespace are about to use the mount; see MountSpec.OneUser.
	OpHideRights Op = "hide-rights"
	// OpEvict forgets the data and metadata under Paths, and is answered with Tally.
	OpEvict Op = "evict"
	// OpPrefetch copies what is under Paths. While More is set, further messages bring more
	// Paths. The answers are OpPlan, any number of OpProgress, and OpDone.
	OpPrefetch Op = "prefetch"
)

// What a server or a daemon sends.
const (
	OpHello    Op = "hello"    // with Hello
	OpDone     Op = "done"     // the last answer to a request
	OpFailed   Op = "failed"   // with Error, a whole sentence for the user
	OpPlan     Op = "plan"     // with Tally (all that was asked for) and Room (the most that can fit)
	OpProgress Op = "progress" // with Tally so far, and Warnings for the paths that failed
	OpInUse    Op = "in-use"   // the mount lives on until its files are closed
	OpEnded    Op = "ended"    // with Mount, its last figures; the keeper gets this too, and exits

	// OpHold gives the keeper one descriptor to keep under Key, in place of any it has there.
	OpHold Op = "hold"
	// OpDrop tells the keeper to close the descriptor under Key.
	OpDrop Op = "drop"
)

// Message is everything that crosses a control socket. Op says which fields count.
type Message struct {
	Op Op `json:"op"`

	Hello  *Hello  `json:"hello,omitempty"`
	Attach *Attach `json:"attach,omitempty"`
	Key    string  `json:"key,omitempty"`
	Paths  []Path  `json:"paths,omitempty"`
	More   bool    `json:"more,omitempty"`
	Pin    bool    `json:"pin,omitempty"`
	Force  bool    `json:"force,omitempty"`
	Only   bool    `json:"only,omitempty"`

	At time.Time `json:"at,omitzero"`

	Error    string       `json:"error,omitempty"`
	Warnings []string     `json:"warnings,omitempty"`
	Cache    *CacheSpec   `json:"cache,omitempty"`
	Status   *Status      `json:"status,omitempty"`
	Mount    *MountStatus `json:"mount,omitempty"`
	Tally    *Tally       `json:"tally,omitempty"`
	Room     int64        `json:"room,omitempty"`
	Reports  []Report     `json:"reports,omitempty"`
}

// Hello is a listener's first message.
type Hello struct {
	Protocol int    `json:"protocol"`
	Version  string `json:"version"`
}

// Report is one mount's figures.
type Report struct {
	ID    string      `json:"id"`
	Made  time.Time   `json:"made"` // orders the mounts of a status
	Mount MountStatus `json:"mount"`
}

// Attach comes with the descriptors numbered below, and is followed by Held messages of
// OpHold that give back what earlier servers left with the keeper.
type Attach struct {
	Cache  CacheSpec `json:"cache"` // what this mount asked for; a difference is a warning
	Mount  MountSpec `json:"mount"`
	Resume bool      `json:"resume,omitempty"` // a server has served this mount before
	Held   int       `json:"held,omitempty"`
}

// The descriptors of an Attach, in order. The keeper holds them for the mount's life.
const (
	FileDevice   = iota // /dev/fuse, mounted, with nothing read from it by the keeper
	FileOrigin          // the origin's root, O_PATH
	FileRequests        // memory, empty at first: requests that are not yet answered
	FileJournal         // memory, empty at first: nodes and handles
	FileMountDir        // the mount's locked directory in the cache; left out if that disk is failing
)

// Tally counts files and their bytes.
type Tally struct {
	Files   int64 `json:"files"`
	Bytes   int64 `json:"bytes"`
	Skipped int64 `json:"skipped,omitempty"` // files left as they were: in use, or without room
	Failed  int64 `json:"failed,omitempty"`
}
