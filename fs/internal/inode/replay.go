package inode

import "stagefs/fs/internal/journal"

// Journalled is a table as the journal sees it. It builds the table from an earlier server's records.
type Journalled struct {
	table    *Table
	replayed map[uint64]replayedNode // until Restore
}

// NewJournalled takes a table that is still empty.
func NewJournalled(table *Table) *Journalled {
	return &Journalled{table: table, replayed: map[uint64]replayedNode{}}
}

// replayedNode is a node whose directories may not have been replayed yet.
type replayedNode struct {
	node    *Node
	own     Key
	aliases []Key
}

// Snapshot records the negative dentries anew. It is paced.
func (j *Journalled) Snapshot() { j.table.Negative.snapshot() }

// SnapshotParts records nodes anew. It is paced.
func (j *Journalled) SnapshotParts(parts journal.Parts) { j.table.snapshot(parts) }

// Replay applies a record, if it is about the table. Restore follows the last.
func (j *Journalled) Replay(kind journal.Kind, f *journal.Fields) {
	t := j.table
	switch kind {
	case journal.Node:
		var previous nodeRecord
		for len(f.Bytes) > 0 {
			j.replayNode(f, &previous)
		}
	case journal.NodeUse:
		// The node's own record may have been freed, and then comes again later.
		if n := j.replayed[journal.ReadID(f)].node; n != nil {
			n.useFields(f)
		}
	case journal.NodeGone:
		id := journal.ReadID(f)
		delete(j.replayed, id)
		t.SkipIDs(id)
	case journal.NegativeDentry:
		t.Negative.replay(f)
	}
}

func (j *Journalled) replayNode(f *journal.Fields, previous *nodeRecord) {
	var r nodeRecord
	r.fields(f, previous)
	id := uint64(r.row[colID])
	n := j.replayed[id].node // A node has many records, so its memory is used again.
	if n == nil {
		n = &Node{}
	}
	r.row.restore(n, j.table.attrs)
	if n.Attr().IsDir() != n.IsDir() {
		f.Err = journal.ErrDamaged
	}
	j.replayed[id] = replayedNode{n, Key{uint64(r.row[colParent]), r.name}, r.aliases}
	j.table.SkipIDs(id)
}

// Restore builds the table from the records that were replayed.
func (j *Journalled) Restore() {
	for _, r := range j.replayed {
		j.restoreNode(r.node)
	}
	for id, r := range j.replayed {
		if id != RootID {
			j.restoreNames(r)
		}
	}
	j.replayed = nil
	for key := range j.table.Negative.until {
		if j.dentryOf(key).Child() != nil {
			j.table.Negative.remove(key)
		}
	}
}

func (j *Journalled) restoreNode(n *Node) {
	t := j.table
	attr := n.Attr()
	if n.id == RootID {
		t.root.flags |= n.flags &^ Removed
		t.root.reader = n.reader
		n = t.root
	} else {
		n.attr = packedAttr{}
		n.initDirectory()
		t.nodes.Add(n)
	}
	t.countRead(n, 1)
	// How old the attributes are is not recorded, so they serve only while the origin is down.
	n.flags |= Expired
	if attr.IsRegular() {
		n.marks |= Assumed
	}
	t.owner.AttrChanging(n, attr)
	t.attrs.store(n, attr)
	t.noteAge(n, 0)
}

func (j *Journalled) restoreNames(r replayedNode) {
	t, n := j.table, r.node
	wasNamed := n.Is(Named)
	n.flags &^= Named
	n.dentry = j.dentryOf(r.own)
	for _, key := range append(r.aliases, r.own) {
		at := j.dentryOf(key)
		if wasNamed && at.Parent != nil && at.Parent.IsDir() && at.Child() == nil {
			n.addName(at)
		}
	}
	// Of several nodes for one file, the one that has a name is the one to find.
	id := fileIDOf(n.Attr())
	if n.Attr().Nlink > 1 && !n.IsDir() && (n.Is(Named) || t.hardLinks[id] == nil) {
		t.hardLinks[id] = n
	}
}

func (j *Journalled) dentryOf(key Key) Dentry {
	return Dentry{j.table.Get(key.Parent), key.Name}
}
