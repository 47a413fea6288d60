// Package wire has the messages between the ledger and its clients, which package rpc carries.
//
// A client sends a [Hello] and then Requests. The ledger sends Frames. Each side sends something
// at least every [Heartbeat], and takes the other for stopped after [Silence]. Calls travel inside those
// messages, because a call must follow the report before it, and its reply the changes before that.
package wire

import (
	"syscall"

	"stagefs/cache/internal/store"
	"stagefs/evict"
	"stagefs/internal/rpc"
)

// The ledger keeps the pace of every other process.
const (
	Heartbeat = rpc.Heartbeat
	Silence   = rpc.Silence
)

// The messages.
const (
	SayHello    rpc.Event[Hello]   = "hello"
	SendRequest rpc.Event[Request] = "request"
	SendFrame   rpc.Event[Frame]   = "frame"
)

// Hello opens a connection.
type Hello struct {
	Mount string // a later connection with the same id inherits this one's pins and scratch
}

// Request is what a client has to say. The ledger applies the report before it starts on the calls.
type Request struct {
	Report Report
	Calls  []Call
}

// Report is what needs no answer. The ledger applies the fields in this order.
type Report struct {
	Unwatched []string // directories of which the client wants no more changes
	Left      bool     // the mount has ended, so its uses no longer count
	Touched   []uint64 // copies whose source has just been read
	Uses      []Use    // before the next two, so that a copy which is dropped stays for its readers
	Outdated  []uint64 // copies of which a newer version was opened
	Forgets   []string
	Keeps     []string // paths whose copies count as used
	Pins      []Pin
	Outcomes  []Outcome
	Sound     []Sound
	Suspects  []Suspect
	Misses    []string // paths that were read without room
	Promises  []Promise
	Declared  bool // the mount has said all that it holds, pins and was promised
}

// Suspect says that a chunk could not be read from a copy.
type Suspect struct {
	ID    uint64
	Chunk int64
	Errno syscall.Errno // 0 if the bytes were wrong
}

// Use says that a copy was opened, and whether it still is open.
type Use struct {
	ID   uint64
	Used bool // by the mount's programs or at their request, and not only on a guess
	Held bool
}

// Pin starts or ends the client's pin on a path.
type Pin struct {
	Path   string
	Pinned bool
}

// Outcome ends a fill.
type Outcome struct {
	ID     uint64
	Chunk  int64
	Stored bool
	Sum    uint32
	Errno  syscall.Errno // of a write that failed, and may have left blocks behind
}

// Sound says that every chunk of a copy's file was written or checked, during this session, while
// the file had that ctime.
type Sound struct {
	ID    uint64
	Ctime int64
}

// Promise is the state of one scratch.
type Promise struct {
	Number    int   // tells the scratches of one client apart
	Bytes     int64 // its size
	Lacking   int64 // the part of its unused room that the ballast does not hold
	FileLimit int64
	FilesUsed int64
	Elastic   bool // it has no size, and the ledger keeps a headroom free for it
	Ended     bool
}

// Op is what a call asks for.
type Op uint8

// The calls, and the fields of a Call that each uses.
const (
	OpSync    Op = iota // nothing: the reply proves that the report has been applied
	OpList              // Path, a directory: a Change for each of its copies, now and later
	OpReserve           // Path, Version, ID, Chunk, Right, Claim
	OpRoom              // nothing
	OpCopies            // Path
	OpEvict             // Paths
	OpSave              // nothing
	OpPromise           // Promise, with Lacking as the bytes to make room for, and FileLimit as the inodes wanted
	OpMakeWay           // Bytes
)

// Right says what room a fill may take.
type Right uint8

// The rights.
const (
	RightFree    Right = iota // free room only
	RightEarned               // what the path's earlier misses have earned
	RightClaimed              // what the call's Claim displaces
	RightNone                 // none: the client only asks whether the chunk is there
)

// Call is a question. Replies may come in any order.
type Call struct {
	Seq     uint64
	Op      Op
	Path    string
	Paths   []string
	Version store.Version
	ID      uint64 // 0 if the client knows no copy of that version
	Chunk   int64
	Right   Right
	Claim   Claim
	Promise Promise
	Bytes   int64
	// Outranks lets OpPromise and OpMakeWay take the room of pins and of other users' caches.
	Outranks bool
}

// Claim is an eviction policy's claim, which means nothing to any other ledger's policy.
type Claim struct {
	Issuer int64
	Claim  evict.Claim
}

// Frame is what the ledger has to say. A client applies the changes before it looks at the replies.
type Frame struct {
	State   State
	Changes []Change
	Touches []Touch
	Replies []Reply
}

// Touch asks for a read of the source of a copy that the client has just used.
type Touch struct {
	ID      uint64
	Path    string
	Version store.Version
}

// Change describes a copy. With no record, it says that the path no longer leads to that copy.
type Change struct {
	ID      uint64
	Path    string // set only without a record
	Record  []byte
	SoundAt int64 // the ctime of the latest [Sound] that this ledger has heard, or 0
}

// Verdict is the answer to OpReserve.
type Verdict uint8

// The verdicts.
const (
	NoRoom  Verdict = iota
	Granted         // fetch the chunk, write it, and report the Outcome
	Present         // another client has stored it
	Busy            // another client is still fetching it: ask again
	Gone            // the copy no longer exists: start another
)

// Reply answers a call.
type Reply struct {
	Seq  uint64
	More bool // further replies to this call follow

	Verdict Verdict
	ID      uint64
	Chunk   int64
	Sum     uint32 // of a chunk that is present
	Empty   bool   // no chunk of the copy is stored yet, so its file may have to be made

	Claim     Claim
	Bytes     int64
	Evicted   Evicted
	Copies    []Copy
	Promised  int64 // to other scratches
	FileLimit int64
	Lacking   int64  // what eviction cannot free for a promise
	Failure   string // why a promise cannot be made at all
}

// Copy describes an entry or a staged tree to a user.
type Copy struct {
	Path   string
	Files  int64
	Bytes  int64
	Pinned bool
}

// Evicted counts what an eviction did.
type Evicted struct {
	Files, Bytes int64
	InUse        int64 // files that stay because they are open, mapped or pinned
}

// Add adds another eviction's counts.
func (e *Evicted) Add(other Evicted) {
	e.Files += other.Files
	e.Bytes += other.Bytes
	e.InUse += other.InUse
}

// State is the ledger's totals.
type State struct {
	Loading               bool // the index is being read, and requests wait
	Dir                   store.Identity
	Limit, Used, Reserved int64
	Open                  int64 // the space of which the default limit is a share, or 0
	Scratch               int64
	Files                 int64
	Fills                 int64 // chunks being fetched
	Evictions             int64
	Free                  int64  // what fits without eviction, as of the last look at the disk
	Fault                 string // why nothing can be cached just now
}
