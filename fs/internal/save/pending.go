package save

import (
	"iter"
	"maps"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
)

// pendingSaves are the saves that may yet be published. Its methods run inside a step, and journal what they change.
type pendingSaves struct {
	records  *journal.Log
	byNode   map[*inode.Node]*Save
	replayed map[uint64]*Save
}

// of returns a node's save, or nil. n may be nil.
func (all *pendingSaves) of(n *inode.Node) *Save { return all.byNode[n] }

func (all *pendingSaves) pending() iter.Seq2[*inode.Node, *Save] { return maps.All(all.byNode) }

func (all *pendingSaves) begin(n *inode.Node, save *Save) {
	all.byNode[n] = save
	n.SetTempName(save.tempName)
	all.record(n)
}

// update applies an event to a node's save, if it has one.
func (all *pendingSaves) update(n *inode.Node, event func(*Save)) {
	if save := all.of(n); save != nil {
		event(save)
		all.record(n)
	}
}

// end makes a save's node an ordinary one.
func (all *pendingSaves) end(n *inode.Node) {
	if all.of(n) != nil {
		delete(all.byNode, n)
		n.SetTempName("")
		all.records.RecordID(journal.SaveGone, n.ID())
	}
}

func (all *pendingSaves) record(n *inode.Node) {
	all.records.Record(journal.Save, func(f *journal.Fields) {
		journal.Number(f, new(n.ID()))
		all.of(n).fields(f)
	})
}

func (all *pendingSaves) Snapshot() {
	for n := range all.byNode {
		all.record(n)
	}
}

func (all *pendingSaves) Replay(kind journal.Kind, f *journal.Fields) {
	switch kind {
	case journal.Save:
		id := journal.ReadID(f)
		all.replayed[id] = &Save{}
		all.replayed[id].fields(f)
	case journal.SaveGone:
		delete(all.replayed, journal.ReadID(f))
	}
}
