package inode

import (
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/step"
	"stagefs/internal/origin"
)

// nodeRecord is a node as the journal has it, with the ids of its directories.
type nodeRecord struct {
	node    *Node
	own     Key
	aliases []Key
}

// fields takes the node's attributes apart from it, since packing them needs the table.
func (r *nodeRecord) fields(f *journal.Fields, a *origin.Attr) {
	n := r.node
	flags := n.flags & journalled
	journal.Number(f, &n.id)
	journal.Number(f, &flags)
	if f.Reading {
		n.flags = flags & journalled
	}
	journal.Number(f, &n.marks)
	journal.Number(f, &a.Ino)
	for _, field := range [...]*int64{&a.Size, &a.Blocks, &a.Ctime} {
		journal.Number(f, field)
	}
	journal.Near(f, &a.Mtime, a.Ctime)
	journal.Near(f, &a.Atime, a.Ctime)
	for _, field := range [...]*uint32{&a.Nlink, &a.UID, &a.GID, &a.Rdev, &a.Dev} {
		journal.Number(f, field)
	}
	journal.Number(f, &a.Mode)
	journal.Number(f, &a.GroupEntry)
	n.useFields(f)
	r.own.fields(f)
	journal.List(f, &r.aliases, func(f *journal.Fields, key *Key) { key.fields(f) })
}

// useFields are those that change with every lookup or first read. They have a short record of their own.
func (n *Node) useFields(f *journal.Fields) {
	journal.Number(f, &n.lookups)
	journal.Number(f, &n.reader)
}

// recordSizes adds up the nodes' records so far.
type recordSizes struct{ count, bytes int64 }

func (r recordSizes) mean() int64 { return r.bytes / max(1, r.count) }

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
		if step.Checked {
			t.mustBeSound(n)
		}
	}
	clear(t.dirty)
	t.dirty = t.dirty[:0]
	t.log.Expect(int64(t.nodes.Len()) * t.recorded.mean())
}

func (t *Table) record(n *Node) {
	r := nodeRecord{node: n, own: n.dentry.Key()}
	for _, alias := range n.aliases() {
		r.aliases = append(r.aliases, alias.Key())
	}
	attr := n.Attr()
	t.log.Record(journal.Node, func(f *journal.Fields) { r.fields(f, &attr) })
	t.recorded.count++
	t.recorded.bytes += int64(t.log.LastSize())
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
