package ledger

import (
	"slices"
	"time"

	"stagefs/internal/treedir"
)

// tree is one generation of a staged tree, as the disk last showed it.
type tree struct {
	treedir.Generation
	note  treedir.Note
	used  time.Time
	held  bool
	whole bool
	// useless is set if no job will ever take it: it was left incomplete, or has a successor.
	useless bool
}

// forest is all the trees, least recently used first. Jobs hold trees without telling the ledger, so it is
// only a view, which is read anew and never changed. Whether a tree is idle is decided as it is removed.
type forest struct {
	trees   []tree
	charged room
	regular int64           // how many files they have
	owed    room            // reserved for trees that are being made, and not yet written
	idle    room            // at most what evicting all that can go would free
	lent    map[string]room // by name: what later generations have linked, and will keep
}

func readForest(cacheDir string) (*forest, error) {
	generations, err := treedir.List(cacheDir)
	var trees []tree
	usableKey := ""
	for _, g := range generations {
		// In this order, a tree that is finished meanwhile does not pass for an abandoned one.
		t := tree{Generation: g, held: g.Held()}
		t.whole = g.Whole()
		t.used = g.Used()
		t.note, _ = g.ReadNote() // No job takes a tree without one, so it is soon succeeded or evicted.
		t.useless = g.Key() == usableKey || !t.whole && !t.held
		if !t.useless {
			usableKey = g.Key()
		}
		trees = append(trees, t)
	}
	return newForest(trees), err
}

// newForest charges a file that two generations share to the earlier one, while that exists.
func newForest(trees []tree) *forest {
	slices.SortFunc(trees, func(a, b tree) int { return a.used.Compare(b.used) })
	f := &forest{trees: trees, lent: map[string]room{}}
	for _, t := range trees {
		f.lent[t.Name()] = room{}
	}
	for _, t := range trees {
		charge := t.note.Reserved
		if lent, hasBase := f.lent[t.note.Base]; hasBase {
			f.lent[t.note.Base] = lent.Plus(t.note.Shared)
			charge = charge.Minus(t.note.Shared)
		}
		f.charged = f.charged.Plus(charge)
		f.regular += t.note.Regular
		if t.held && !t.whole {
			f.owed = f.owed.Plus(t.note.Reserved.Minus(t.note.Taken))
		}
	}
	for _, t := range trees {
		if !t.held {
			f.idle = f.idle.Plus(f.yield(t))
		}
	}
	return f
}

// yield is the room that removing a tree frees.
func (f *forest) yield(t tree) room {
	own := t.note.Reserved.Minus(f.lent[t.Name()])
	if _, hasBase := f.lent[t.note.Base]; hasBase {
		own = own.Minus(t.note.Shared)
	}
	return room{Bytes: max(0, own.Bytes), Files: max(0, own.Files)}
}

// oldestIdle is the next tree to evict.
func (f *forest) oldestIdle() (_ tree, found bool) {
	at := slices.IndexFunc(f.trees, func(t tree) bool { return !t.held })
	if at < 0 {
		return tree{}, false
	}
	return f.trees[at], true
}

func (f *forest) find(name string) (_ tree, found bool) {
	at := slices.IndexFunc(f.trees, func(t tree) bool { return t.Name() == name })
	if at < 0 {
		return tree{}, false
	}
	return f.trees[at], true
}

// with is the forest after a change to one tree.
func (f *forest) with(changed tree) *forest {
	return newForest(append(f.others(changed), changed))
}

// without is the forest after a tree's removal.
func (f *forest) without(gone tree) *forest { return newForest(f.others(gone)) }

func (f *forest) others(than tree) []tree {
	return slices.DeleteFunc(slices.Clone(f.trees), func(t tree) bool { return t.Generation == than.Generation })
}

// paths are the names by which users mean a tree.
func (t tree) paths() []string { return []string{string(t.note.Source), string(t.note.At)} }
