package fs

import (
	"fmt"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/process"
)

// history is what the journal's records add up to.
type history struct {
	nodes      map[uint64]nodeRecord
	handles    map[uint64]handleRecord
	saves      map[uint64]*save
	absent     map[place]struct{}
	renamed    map[uint64]bool
	changing   map[process.Thread]struct{}
	lastID     uint64
	counts     []int64
	saveErrors []string
}

func newHistory() *history {
	return &history{
		nodes: map[uint64]nodeRecord{}, handles: map[uint64]handleRecord{},
		saves: map[uint64]*save{}, absent: map[place]struct{}{}, renamed: map[uint64]bool{},
		changing: map[process.Thread]struct{}{},
	}
}

// apply reads one record. Kinds that it does not know are a later release's, and are passed over.
func (past *history) apply(record []byte) error {
	f := &journal.Fields{Bytes: record[1:], Reading: true}
	var id uint64
	switch recordKind(record[0]) {
	case recordNode:
		// A node has many records, so its memory is used again.
		journal.Number(new(*f), &id)
		r := nodeRecord{node: past.nodes[id].node}
		if r.node == nil {
			r.node = &node{}
		}
		r.fields(f)
		past.nodes[r.node.id], past.lastID = r, max(past.lastID, r.node.id)
	case recordNodeGone:
		journal.Number(f, &id)
		delete(past.nodes, id)
	case recordHandle:
		var r handleRecord
		r.fields(f)
		past.handles[r.id] = r
	case recordHandleGone:
		journal.Number(f, &id)
		delete(past.handles, id)
	case recordSave:
		s := &save{}
		saveFields(f, &id, s)
		past.saves[id] = s
	case recordSaveGone:
		journal.Number(f, &id)
		delete(past.saves, id)
	case recordAbsent:
		var where place
		placeFields(f, &where)
		past.absent[where] = struct{}{}
	case recordRenamed:
		journal.Number(f, &id)
		past.renamed[id] = true
	case recordChanging:
		journal.Number(f, &id)
		past.changing[process.Thread(id)] = struct{}{}
	case recordChangingGone:
		journal.Number(f, &id)
		delete(past.changing, process.Thread(id))
	case recordCounts:
		past.counts, past.saveErrors = nil, nil
		countsFields(f, &id, &past.counts, &past.saveErrors)
		past.lastID = max(past.lastID, id)
	}
	return f.Err
}

// restore opens the journal, and takes up what earlier daemons knew and held.
func (m *Mount) restore() (err error) {
	past := newHistory()
	if m.journal, err = journal.Open(m.config.Journal, past.apply); err != nil {
		return err
	}
	m.locked(func() {
		m.renamed = past.renamed
		m.restoreStragglers(past)
		m.restoreNodes(past)
		m.restoreHandles(past)
		m.restoreLocks()
		for where := range past.absent {
			if (link{m.nodes.Get(where.parent), where.name}).child() == nil {
				m.absent[where] = m.remaining(0)
			}
		}
		for i, count := range m.counts.all()[:min(len(past.counts), len(m.counts.all()))] {
			count.Store(past.counts[i])
		}
		if m.saveErrors = past.saveErrors; past.counts != nil {
			m.counts.takeovers.Add(1)
			m.background(m.reclaim)
		}
		m.recordCounts()
	})
	for key, fd := range m.config.Held { // What is left belongs to nothing any more.
		m.config.Keeper.Drop(key)
		go unix.Close(fd) // It may hang.
	}
	m.config.Held = nil
	return nil
}

func (m *Mount) restoreNodes(past *history) {
	m.lastID = max(m.lastID, past.lastID)
	for id, r := range past.nodes {
		n, attr := r.node, r.node.attr
		if id == m.root.id {
			n = m.root
		} else if attr.IsDir() {
			n.dir = &directory{}
		}
		// How old the attributes are is not recorded, so they serve only while the origin is away.
		n.attr.Blocks, n.flags = 0, n.flags|expired
		if n != m.root {
			m.nodes.Add(n)
		}
		m.setAttr(n, attr)
		m.noteVersion(n)
	}
	for id, r := range past.nodes {
		if id == m.root.id {
			continue
		}
		n := r.node
		wasNamed := n.is(named)
		n.flags &^= named
		n.link = link{m.nodes.Get(r.first.parent), r.first.name}
		for _, where := range append(r.more, r.first) {
			at := link{m.nodes.Get(where.parent), where.name}
			if !wasNamed || at.parent == nil || at.parent.dir == nil || at.child() != nil {
				continue
			}
			n.addName(at)
		}
	}
}

// takeHeld returns the descriptor that the keeper held under key, if it did.
func (m *Mount) takeHeld(key string) (int, bool) {
	fd, held := m.config.Held[key]
	delete(m.config.Held, key)
	return fd, held
}

func (m *Mount) restoreHandles(past *history) {
	for _, r := range past.handles {
		n := m.nodes.Get(r.node)
		if n == nil {
			continue
		}
		h := &handle{id: r.id, node: n, flags: r.flags, as: m.config.User, appending: r.appending, reached: r.reached}
		if r.hasIdentity {
			h.as = &r.identity
		}
		m.addHandle(h)
		n.file.backing, n.file.backingFile = r.backing, r.backingFile
		if fd, held := m.takeHeld(sourceKey(n)); held {
			m.sourceOf(n).Adopt(fd)
			n.file.secured = true
		}
		if h.writes() {
			h.origin, h.unflushed, h.inherited = m.origin.Known(n.attr.Ino, int(h.flags), m.locator(n)), true, true
			n.file.written = n.file.written || n.is(changed)
			if fd, held := m.takeHeld(h.key()); held {
				h.origin.Adopt(fd)
			}
		}
	}
	for id, s := range past.saves {
		// A save without its handle was being opened. That request comes again.
		if n := m.nodes.Get(id); n != nil && n.file != nil && len(n.file.writers) > 0 {
			n.file.save, m.saves[n] = s, struct{}{}
		} else {
			m.recordID(recordSaveGone, id)
		}
	}
}

func (m *Mount) restoreLocks() {
	for key, fd := range m.config.Held {
		var id, fh uint64
		var owner lockOwner
		if _, err := fmt.Sscanf(key, lockKeyFormat, &id, &owner.id, &owner.flock, &fh); err == nil && m.handles[fh] != nil {
			m.handles[fh].node.file.addLock(owner, &lock{file: m.origin.AdoptLocks(fd), handle: fh, key: key})
			delete(m.config.Held, key)
		}
	}
}

// reclaim tells a new daemon's cache which entries this mount has used, pinned or open.
func (m *Mount) reclaim() {
	<-m.config.Cache.Ready()
	var read []*node
	m.locked(func() {
		for n := range m.nodes.All() {
			if n.file != nil {
				m.contentOf(n)
			}
			if n.reader != nobody && m.config.Scratch == nil {
				read = append(read, n)
			}
		}
	})
	for _, n := range read {
		var path string
		var ok, pin bool
		if m.locked(func() { path, ok = m.cachePath(n); pin = n.is(pinned) }); ok {
			m.user.Keep(path, pin)
		}
	}
}
