package fs

import (
	"strconv"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
)

// handle is one open of a file. Its id is that of the request that made it.
type handle struct {
	id    uint64
	node  *node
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
	writing    int           // how many of its writes are in progress
	leftOver   bool          // its save was published by a close, and nothing has been written through it since
	appending  uint64        // the request whose append may have taken place
}

func (h *handle) writes() bool { return h.flags&unix.O_ACCMODE != unix.O_RDONLY }

func (h *handle) reads() bool { return h.flags&unix.O_ACCMODE != unix.O_WRONLY }

// onlyAppends reports whether the handle's writes bypass the kernel's pages. Through those, an
// append would be split at a page's end, and another node's could come between the parts.
func (h *handle) onlyAppends() bool { return !h.reads() && h.flags&unix.O_APPEND != 0 }

// key names a writer's descriptor for the keeper.
func (h *handle) key() string { return "handle/" + strconv.FormatUint(h.id, 10) }

// maxGroups keeps a handle's record within the journal's limit.
const maxGroups = 4096

// handleRecord is a handle as the journal has it, with its node's id and passthrough.
type handleRecord struct {
	id, node, appending, backingFile uint64
	flags                            uint32
	backing                          int32
	reached                          int64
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
	byID     map[uint64]*handle
	writers  map[*handle]struct{}
	replayed map[uint64]handleRecord
}

func newHandleTable(co *core) *handleTable {
	return &handleTable{
		records: co.records, user: co.config.User,
		byID: map[uint64]*handle{}, writers: map[*handle]struct{}{}, replayed: map[uint64]handleRecord{},
	}
}

// add counts a handle as open. The journal hears of it at publish.
func (t *handleTable) add(h *handle) {
	t.byID[h.id] = h
	if h.writes() {
		t.writers[h] = struct{}{}
	}
}

func (t *handleTable) has(h *handle) bool { return t.byID[h.id] == h }

// update journals a handle after change, if there is one. A writer counts once its file is open.
func (t *handleTable) update(h *handle, change func()) {
	if change != nil {
		change()
	}
	if !t.has(h) || h.writes() && h.origin == nil {
		return
	}
	backing := h.node.Open.backing
	r := handleRecord{
		id: h.id, node: h.node.ID(), appending: h.appending, reached: h.reached, flags: h.flags,
		backing: backing.id, backingFile: backing.file, leftOver: h.leftOver, direct: h.direct,
	}
	if h.as != nil && h.as != t.user {
		r.hasIdentity = true
		r.identity = *h.as
		r.identity.Groups = h.as.Groups[:min(len(h.as.Groups), maxGroups)]
	}
	t.records.Record(journal.Handle, r.fields)
}

// publish journals a handle whose open is about to be answered.
func (t *handleTable) publish(h *handle) { t.update(h, nil) }

func (t *handleTable) remove(h *handle) {
	delete(t.byID, h.id)
	delete(t.writers, h)
	t.records.RecordID(journal.HandleGone, h.id)
}

func (t *handleTable) Snapshot() {
	for _, h := range t.byID {
		if !h.node.Open.backing.deciding {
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
