package inode

import (
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/step"
)

// nodeRecord is a node as the journal has it, with the ids of its directories.
type nodeRecord struct {
	node    *Node
	own     Key
	aliases []Key
}

func (r *nodeRecord) fields(f *journal.Fields) {
	n, a := r.node, &r.node.attr
	flags := n.flags & journalled
	journal.Number(f, &n.id)
	journal.Number(f, &flags)
	if f.Reading {
		n.flags = flags & journalled
	}
	journal.Number(f, &n.marks)
	journal.Number(f, &a.Ino)
	for _, field := range [...]*int64{&a.Size, &a.Blocks, &a.Atime, &a.Mtime, &a.Ctime} {
		journal.Number(f, field)
	}
	for _, field := range [...]*uint32{&a.Nlink, &a.UID, &a.GID, &a.Rdev, &a.Dev} {
		journal.Number(f, field)
	}
	journal.Number(f, &a.Mode)
	journal.Number(f, &a.GroupEntry)
	journal.Number(f, &n.lookups)
	journal.Number(f, &n.reader)
	r.own.fields(f)
	journal.List(f, &r.aliases, func(f *journal.Fields, key *Key) { key.fields(f) })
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

// Commit journals the nodes that have changed. It belongs at the end of every step.
func (t *Table) Commit() {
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
}

func (t *Table) record(n *Node) {
	r := nodeRecord{node: n, own: n.dentry.Key()}
	for _, alias := range n.aliases() {
		r.aliases = append(r.aliases, alias.Key())
	}
	t.log.Record(journal.Node, r.fields)
}

// LastID is the highest id so far, which may be that of a node that is gone.
func (t *Table) LastID() uint64 { return t.lastID }

// SkipIDs makes every later node's id higher than that one.
func (t *Table) SkipIDs(id uint64) { t.lastID = max(t.lastID, id) }
