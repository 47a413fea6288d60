package inode

import (
	"slices"

	"stagefs/fs/internal/journal"
	"stagefs/internal/origin"
)

// batchSize is how many nodes one record may have. Each is written as it differs from the one before.
const batchSize = 32

// nodeRecord is a node as the journal has it, with the ids of its directories.
type nodeRecord struct {
	row     nodeRow
	name    string
	aliases []Key
}

// nodeRow is a node's numbers. Those that most often differ come first, which shortens their mask.
type nodeRow [rowLength]int64

// The columns of a nodeRow.
const (
	colID = iota
	colParent
	colIno
	colSize
	colBlocks
	colCtime
	colMtime // less the ctime, like the next
	colAtime
	colLookups
	colReader
	colFlags
	colMarks
	colMode
	colGroupEntry
	colNlink
	colUID
	colGID
	colDev
	colRdev
	rowLength
)

func recordOf(n *Node) nodeRecord {
	a := n.Attr()
	r := nodeRecord{name: n.dentry.Name, row: nodeRow{
		colID: int64(n.id), colParent: int64(n.dentry.Key().Parent), colIno: int64(a.Ino), colSize: a.Size, colBlocks: a.Blocks,
		colCtime: a.Ctime, colMtime: a.Mtime - a.Ctime, colAtime: a.Atime - a.Ctime,
		colLookups: int64(n.lookups), colReader: int64(n.reader), colFlags: int64(n.flags & journalled), colMarks: int64(n.marks),
		colMode: int64(a.Mode), colGroupEntry: int64(a.GroupEntry), colNlink: int64(a.Nlink),
		colUID: int64(a.UID), colGID: int64(a.GID), colDev: int64(a.Dev), colRdev: int64(a.Rdev),
	}}
	for _, alias := range n.aliases() {
		r.aliases = append(r.aliases, alias.Key())
	}
	return r
}

// restore undoes recordOf, but for the names.
func (r *nodeRow) restore(n *Node, attrs attrPacker) {
	attr := origin.Attr{
		Ino: uint64(r[colIno]), Size: r[colSize], Blocks: r[colBlocks],
		Ctime: r[colCtime], Mtime: r[colCtime] + r[colMtime], Atime: r[colCtime] + r[colAtime],
		Mode: uint16(r[colMode]), GroupEntry: uint16(r[colGroupEntry]), Nlink: uint32(r[colNlink]),
		UID: uint32(r[colUID]), GID: uint32(r[colGID]), Dev: uint32(r[colDev]), Rdev: uint32(r[colRdev]),
	}
	*n = Node{
		id: uint64(r[colID]), lookups: uint16(r[colLookups]), reader: permit(r[colReader]),
		flags: Flags(r[colFlags]) & journalled, marks: Marks(r[colMarks]),
	}
	attrs.store(n, attr)
}

func (r *nodeRecord) fields(f *journal.Fields, previous *nodeRecord) {
	f.Differences(r.row[:], previous.row[:])
	f.SimilarText(&r.name, previous.name)
	*previous = *r
	journal.List(f, &r.aliases, func(f *journal.Fields, key *Key) { key.fields(f) })
}

// useFields are those that change with every lookup or first read. They have a short record of their own.
func (n *Node) useFields(f *journal.Fields) {
	journal.Number(f, &n.lookups)
	journal.Number(f, &n.reader)
}

func (k *Key) fields(f *journal.Fields) {
	journal.Number(f, &k.Parent)
	f.Text(&k.Name)
}

func (t *Table) markDirty(n *Node) {
	if !n.Is(dirty) {
		n.flags |= dirty
		t.dirty = append(t.dirty, n)
	}
}

func (t *Table) markUsed(n *Node) {
	if n == t.root { // It may have no record yet.
		t.markDirty(n)
		return
	}
	t.used = append(t.used, n)
}

// Commit journals the nodes that have changed. It belongs at the end of every step.
func (t *Table) Commit() {
	for _, n := range t.used {
		if !n.Is(dirty) {
			t.recordUse(n)
		}
	}
	clear(t.used)
	t.used = t.used[:0]
	for _, n := range t.dirty {
		n.flags &^= dirty
		if t.has(n) {
			t.record(n)
		} else {
			t.log.RecordID(journal.NodeGone, n.id)
		}
		if journal.Checked {
			t.mustBeSound(n)
		}
	}
	clear(t.dirty)
	t.dirty = t.dirty[:0]
}

// record writes those of the nodes that the table still has.
func (t *Table) record(nodes ...*Node) {
	t.log.Record(journal.Node, func(f *journal.Fields) {
		var previous nodeRecord
		for _, n := range nodes {
			if t.has(n) {
				r := recordOf(n)
				r.fields(f, &previous)
			}
		}
	})
}

// snapshot records the nodes that belong to those parts. It is paced.
func (t *Table) snapshot(parts journal.Parts) {
	var batch []*Node
	flush := func() {
		// A node with aliases may be nearly as large as a record can be.
		batch = slices.DeleteFunc(batch, func(n *Node) bool {
			alone := len(n.aliases()) > 0
			if alone {
				t.record(n)
			}
			return alone
		})
		t.record(batch...)
		batch = batch[:0]
	}
	for n := range t.nodes.All() {
		if parts.Has(n.id / 2) { // The lowest bit tells only directories from files.
			batch = append(batch, n)
		}
		if len(batch) == batchSize {
			flush()
		}
		t.pace()
	}
	flush()
}

func (t *Table) recordUse(n *Node) {
	t.log.Record(journal.NodeUse, func(f *journal.Fields) {
		journal.Number(f, &n.id)
		n.useFields(f)
	})
}

// LastID is the highest id so far, which may be that of a node that is gone.
func (t *Table) LastID() uint64 { return t.lastID }

// SkipIDs makes every later node's id higher than that one.
func (t *Table) SkipIDs(id uint64) { t.lastID = max(t.lastID, id) }
