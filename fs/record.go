package fs

import (
	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
)

// A journal record is a kind and its fields. Each replaces or removes what an earlier one said.
// A running mount may be taken over by a later release, so fields are only ever appended.
type recordKind uint8

const (
	recordNode recordKind = iota + 1
	recordNodeGone
	recordHandle
	recordHandleGone
	recordSave
	recordSaveGone
	recordAbsent
	recordCounts
	recordRenamed
	recordChanging
	recordChangingGone
)

// maxGroups keeps a handle's record within the journal's limit.
const maxGroups = 4096

// nodeRecord is a node, with the ids of its directories.
type nodeRecord struct {
	node  *node
	first place
	more  []place
}

func (r *nodeRecord) fields(f *journal.Fields) {
	n, a := r.node, &r.node.attr
	flags := n.flags & lastingFlags
	journal.Number(f, &n.id)
	if journal.Number(f, &flags); f.Reading {
		n.flags = flags & lastingFlags
	}
	journal.Number(f, &a.Ino)
	for _, field := range [...]*int64{&a.Size, &a.Blocks, &a.Atime, &a.Mtime, &a.Ctime} {
		journal.Number(f, field)
	}
	for _, field := range [...]*uint32{&a.Mode, &a.Nlink, &a.UID, &a.GID, &a.Rdev, &a.Dev} {
		journal.Number(f, field)
	}
	journal.Number(f, &n.lookups)
	journal.Number(f, &n.reader)
	placeFields(f, &r.first)
	journal.List(f, &r.more, placeFields)
}

func placeFields(f *journal.Fields, p *place) {
	journal.Number(f, &p.parent)
	f.Text(&p.name)
}

// handleRecord is a handle, with its node's id and passthrough.
type handleRecord struct {
	id, node, appending, backingFile uint64
	flags                            uint32
	backing                          int32
	reached                          int64
	hasIdentity                      bool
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
}

func saveFields(f *journal.Fields, node *uint64, s *save) {
	journal.Number(f, node)
	f.Text(&s.sibling)
	for _, field := range [...]*bool{&s.replaces, &s.exclusive, &s.closed, &s.suspect} {
		f.Flag(field)
	}
	journal.Number(f, &s.oldInode)
	journal.Number(f, &s.failure)
	journal.Number(f, &s.opener)
	journal.List(f, &s.writers, journal.Number)
	f.Flag(&s.torn)
}

func countsFields(f *journal.Fields, lastID *uint64, values *[]int64, saveErrors *[]string) {
	journal.Number(f, lastID)
	journal.List(f, values, journal.Number)
	journal.List(f, saveErrors, (*journal.Fields).Text)
}

// begin starts a record in the mount's one buffer, for commit to append.
func (m *Mount) begin(kind recordKind) *journal.Fields {
	m.fields.Bytes = append(m.fields.Bytes[:0], byte(kind))
	return &m.fields
}

func (m *Mount) commit() { m.check(m.journal.Append(m.fields.Bytes)) }

func (m *Mount) check(err error) {
	if err != nil {
		m.journalErr = err
		m.config.Log.Error("cannot write the journal, so open files may not survive a restart of the daemon", "cause", err)
	}
}

func (m *Mount) recordNode(n *node) {
	if m.nodes.Get(n.id) != n {
		return
	}
	r := nodeRecord{node: n, first: n.place()}
	if n.extra != nil {
		for _, other := range n.extra.links {
			r.more = append(r.more, other.place())
		}
	}
	r.fields(m.begin(recordNode))
	m.commit()
}

func (l link) place() place {
	if l.parent == nil {
		return place{}
	}
	return place{l.parent.id, l.name}
}

func (m *Mount) recordHandle(h *handle) {
	f := h.node.file
	r := handleRecord{id: h.id, node: h.node.id, appending: h.appending, reached: h.reached, flags: h.flags, backing: f.backing, backingFile: f.backingFile}
	if h.as != nil && h.as != m.config.User {
		r.hasIdentity, r.identity = true, *h.as
		r.identity.Groups = h.as.Groups[:min(len(h.as.Groups), maxGroups)]
	}
	r.fields(m.begin(recordHandle))
	m.commit()
}

func (m *Mount) recordSave(n *node) {
	saveFields(m.begin(recordSave), &n.id, n.file.save)
	m.commit()
}

func (m *Mount) recordAbsent(where place) {
	placeFields(m.begin(recordAbsent), &where)
	m.commit()
}

func (m *Mount) recordID(kind recordKind, id uint64) {
	journal.Number(m.begin(kind), &id)
	m.commit()
}

func (m *Mount) recordCounts() {
	var values []int64
	for _, count := range m.counts.all() {
		value := count.Load()
		if count == &m.counts.earlierOutages {
			value += m.origin.Outages()
		}
		values = append(values, value)
	}
	countsFields(m.begin(recordCounts), &m.lastID, &values, &m.saveErrors)
	m.commit()
}

// snapshot records everything anew.
func (m *Mount) snapshot() error {
	m.journalErr = nil
	m.recordCounts()
	for n := range m.nodes.All() {
		if m.recordNode(n); n.file != nil && n.file.save != nil {
			m.recordSave(n)
		}
	}
	for _, h := range m.handles {
		if h.origin != nil || !h.writes() {
			m.recordHandle(h)
		}
	}
	for where := range m.absent {
		m.recordAbsent(where)
	}
	for thread := range m.changing {
		m.recordID(recordChanging, uint64(thread))
	}
	return m.journalErr
}
