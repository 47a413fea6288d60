package fs

import (
	"iter"

	"stagefs/fs/internal/atomicsave"
	"stagefs/fs/internal/journal"
)

// pendingSaveLocked returns a node's save, if there is a node and it has one that may yet be published.
func pendingSaveLocked(n *node) *atomicsave.Save {
	if n == nil || n.Open == nil || !n.Open.save.Pending() {
		return nil
	}
	return n.Open.save
}

// saveTable is the nodes that have a save. Its methods run inside a step, and journal what they change.
type saveTable struct {
	*core
	saving   map[*node]struct{}
	replayed map[uint64]*atomicsave.Save
}

func newSaveTable(co *core) *saveTable {
	return &saveTable{core: co, saving: map[*node]struct{}{}, replayed: map[uint64]*atomicsave.Save{}}
}

func (t *saveTable) begin(n *node, save *atomicsave.Save) {
	n.Open.save = save
	t.saving[n] = struct{}{}
	t.record(n)
}

// update applies an event to a node's pending save, if it has one.
func (t *saveTable) update(n *node, event func(*atomicsave.Save)) {
	if save := pendingSaveLocked(n); save != nil {
		event(save)
		t.record(n)
	}
}

// end makes a save's node an ordinary one.
func (t *saveTable) end(n *node) {
	if n.Open != nil && n.Open.save != nil {
		n.Open.save = nil
		delete(t.saving, n)
		t.records.RecordID(journal.SaveGone, n.ID())
	}
}

// pending yields the saves that may yet be published.
func (t *saveTable) pending() iter.Seq2[*node, *atomicsave.Save] {
	return func(yield func(*node, *atomicsave.Save) bool) {
		for n := range t.saving {
			if save := pendingSaveLocked(n); save != nil && !yield(n, save) {
				return
			}
		}
	}
}

func (t *saveTable) record(n *node) {
	t.records.Record(journal.Save, func(f *journal.Fields) {
		journal.Number(f, new(n.ID()))
		n.Open.save.Fields(f)
	})
}

func (t *saveTable) Snapshot() {
	for n := range t.saving {
		t.record(n)
	}
}

func (t *saveTable) Replay(kind journal.Kind, f *journal.Fields) {
	switch kind {
	case journal.Save:
		id := journal.ReadID(f)
		t.replayed[id] = &atomicsave.Save{}
		t.replayed[id].Fields(f)
	case journal.SaveGone:
		delete(t.replayed, journal.ReadID(f))
	}
}

// restore comes after the handles'. A save without a handle was being opened, and that request comes again.
func (t *saveTable) restore() {
	for id, save := range t.replayed {
		if n := t.nodes.Get(id); n != nil && n.Open != nil && len(n.Open.writers) > 0 {
			save.MayBeRenamed = true
			t.begin(n, save)
		} else {
			t.records.RecordID(journal.SaveGone, id)
		}
	}
	t.replayed = nil
}
