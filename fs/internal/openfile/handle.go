package openfile

import (
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// Handle is one open of a file. Its id is that of the request that made it.
type Handle struct {
	id    uint64
	file  *file
	flags uint32
	as    *origin.Identity

	// Only for a writer.
	origin     *origin.File
	held       bool // the keeper has a duplicate of its descriptor
	direct     bool // its reads and writes bypass the kernel's pages
	unflushed  bool
	confirming *confirmation // the flush or sync in progress
	inherited  bool          // from an earlier server, and not synced since
	reached    int64         // the end of what it has written since it was last flushed
	leftOver   bool          // its save was published by a close, and nothing has been written through it since
	appending  uint64        // the request whose append may have taken place
}

// NewHandle is the handle that a request with those open flags is to get; see [Table.AddLocked].
func NewHandle(r request.Request, flags uint32) *Handle {
	return &Handle{id: r.ID, flags: flags, as: r.As}
}

// ID is the number by which the kernel knows the handle.
func (h *Handle) ID() uint64 { return h.id }

// Node is the file that it has open.
func (h *Handle) Node() *inode.Node { return h.file.node }

// Flags are those of its open.
func (h *Handle) Flags() uint32 { return h.flags }

// As is who opened it.
func (h *Handle) As() *origin.Identity { return h.as }

// Origin is a writer's own descriptor. It is nil for a reader, and for a writer that is still being opened.
func (h *Handle) Origin() *origin.File { return h.origin }

// Writes reports whether it was opened for writing.
func (h *Handle) Writes() bool { return h.flags&unix.O_ACCMODE != unix.O_RDONLY }

// Reads reports whether it was opened for reading.
func (h *Handle) Reads() bool { return h.flags&unix.O_ACCMODE != unix.O_WRONLY }

// IsUnflushedLocked reports whether it has writes whose errors the origin may have kept back.
func (h *Handle) IsUnflushedLocked() bool { return h.unflushed }

// IsLeftOverLocked reports whether it has written nothing since a close published its save.
func (h *Handle) IsLeftOverLocked() bool { return h.leftOver }

// onlyAppends reports whether the handle's writes bypass the kernel's pages. Through those, an
// append would be split at a page's end, and another node's could come between the parts.
func (h *Handle) onlyAppends() bool { return !h.Reads() && h.flags&unix.O_APPEND != 0 }

// key names a writer's descriptor for the keeper.
func (h *Handle) key() string { return "handle/" + strconv.FormatUint(h.id, 10) }

// maxGroups keeps a handle's record within the journal's limit.
const maxGroups = 4096

// handleRecord is a handle as the journal has it, with its file's id, passthrough and failure.
type handleRecord struct {
	id, node, appending, backingFile uint64
	flags                            uint32
	backing                          int32
	reached                          int64
	failure                          syscall.Errno
	hasIdentity, leftOver, direct    bool
	identity                         origin.Identity
}

func (r *handleRecord) fields(f *journal.Fields) {
	for _, field := range [...]*uint64{&r.id, &r.node, &r.appending, &r.backingFile} {
		journal.Number(f, field)
	}
	journal.Number(f, &r.flags)
	journal.Number(f, &r.backing)
	journal.Number(f, &r.reached)
	journal.Number(f, &r.failure)
	f.Flag(&r.hasIdentity)
	journal.Number(f, &r.identity.UID)
	journal.Number(f, &r.identity.GID)
	journal.List(f, &r.identity.Groups, journal.Number)
	f.Flag(&r.leftOver)
	f.Flag(&r.direct)
}

// handleTable is a mount's handles. Its methods run inside a step, and journal what they change.
type handleTable struct {
	records  *journal.Log
	user     *origin.Identity // the mount's own, which is not recorded
	byID     map[uint64]*Handle
	writers  map[*Handle]struct{}
	replayed map[uint64]handleRecord
}

func newHandleTable(records *journal.Log, user *origin.Identity) *handleTable {
	return &handleTable{
		records: records, user: user,
		byID: map[uint64]*Handle{}, writers: map[*Handle]struct{}{}, replayed: map[uint64]handleRecord{},
	}
}

// add counts a handle as open. The journal hears of it at publish.
func (t *handleTable) add(h *Handle) {
	t.byID[h.id] = h
	if h.Writes() {
		t.writers[h] = struct{}{}
	}
}

func (t *handleTable) has(h *Handle) bool { return t.byID[h.id] == h }

// update journals a handle after change, if there is one. A writer counts once its file is open.
func (t *handleTable) update(h *Handle, change func()) {
	if change != nil {
		change()
	}
	if !t.has(h) || h.Writes() && h.origin == nil {
		return
	}
	backing := h.file.backing
	r := handleRecord{
		id: h.id, node: h.Node().ID(), appending: h.appending, reached: h.reached, flags: h.flags,
		backing: backing.id, backingFile: backing.file, failure: h.file.failure, leftOver: h.leftOver, direct: h.direct,
	}
	if h.as != nil && h.as != t.user {
		r.hasIdentity = true
		r.identity = *h.as
		r.identity.Groups = h.as.Groups[:min(len(h.as.Groups), maxGroups)]
	}
	t.records.Record(journal.Handle, r.fields)
}

// publish journals a handle whose open is about to be answered.
func (t *handleTable) publish(h *Handle) { t.update(h, nil) }

func (t *handleTable) remove(h *Handle) {
	delete(t.byID, h.id)
	delete(t.writers, h)
	t.records.RecordID(journal.HandleGone, h.id)
}

func (t *handleTable) Snapshot() {
	for _, h := range t.byID {
		if h.file.state != choosing {
			t.publish(h)
		}
	}
}

func (t *handleTable) Replay(kind journal.Kind, f *journal.Fields) {
	switch kind {
	case journal.Handle:
		var r handleRecord
		r.fields(f)
		t.replayed[r.id] = r
	case journal.HandleGone:
		delete(t.replayed, journal.ReadID(f))
	}
}
