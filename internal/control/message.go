package control

// Protocol is the version of these messages. Adding a field does not change it.
const Protocol = 1

// Op says what a message asks or tells.
type Op string

// Requests on either kind of address.
const (
	// OpStatus is answered with Status. On a mount's address, Paths may name one
	// path in the mount, which fills in Status.Path.
	OpStatus Op = "status"
	// OpClean drops every entry that is not in use, and is answered with Tally.
	OpClean Op = "clean"
)

// Requests on a cache's address.
const (
	// OpAttach hands over a mount; see Attach. The answer has Cache (the limits in force,
	// to start a successor with), Warnings, and one descriptor: a pipe that ends when the
	// daemon dies, even if a thread of it is stuck. The connection then stays open.
	OpAttach Op = "attach"
	// OpHandOver makes the daemon drain and exit, as SIGTERM does. There is no answer:
	// the connection closes when it is gone.
	OpHandOver Op = "hand-over"
)

// Requests on a mount's address. Paths are relative to the mount's root, which is ".".
const (
	// OpSettle is answered once the saves of closed files have reached the origin.
	OpSettle Op = "settle"
	// OpEnd is sent after unmounting, on a connection made before it, or by the keeper on
	// its own. The daemon stops serving unless files are still open through another
	// namespace (with Force, even then). The answer is OpEnded, or OpInUse.
	OpEnd Op = "end"
	// OpEvict forgets the data and metadata under Paths, and is answered with Tally.
	OpEvict Op = "evict"
	// OpPrefetch copies what is under Paths. While More is set, further messages bring more
	// Paths. The answers are OpPlan, any number of OpProgress, and OpDone.
	OpPrefetch Op = "prefetch"
)

// What a daemon sends.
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

	Error    string       `json:"error,omitempty"`
	Warnings []string     `json:"warnings,omitempty"`
	Cache    *CacheSpec   `json:"cache,omitempty"`
	Status   *Status      `json:"status,omitempty"`
	Mount    *MountStatus `json:"mount,omitempty"`
	Tally    *Tally       `json:"tally,omitempty"`
	Room     int64        `json:"room,omitempty"`
}

// Hello is a daemon's first message.
type Hello struct {
	Protocol int    `json:"protocol"`
	Version  string `json:"version"`
}

// Attach comes with the descriptors numbered below, and is followed by Held messages of
// OpHold that give back what earlier daemons left with the keeper.
type Attach struct {
	Cache  CacheSpec `json:"cache"` // what this mount asked for; a difference is a warning
	Mount  MountSpec `json:"mount"`
	Resume bool      `json:"resume,omitempty"` // a daemon has served this mount before
	Held   int       `json:"held,omitempty"`
}

// The descriptors of an Attach, in order. The keeper holds them for the mount's life.
const (
	FileDevice   = iota // /dev/fuse, mounted, with nothing read from it by the keeper
	FileOrigin          // the origin's root, O_PATH
	FileRequests        // memory, empty at first: requests that are not yet answered
	FileJournal         // memory, empty at first: nodes and handles
	FileFolder          // the mount's locked folder in the cache directory; left out if that disk is failing
)

// Tally counts files and their bytes.
type Tally struct {
	Files   int64 `json:"files"`
	Bytes   int64 `json:"bytes"`
	Skipped int64 `json:"skipped,omitempty"` // files left as they were: in use, or without room
	Failed  int64 `json:"failed,omitempty"`
}
