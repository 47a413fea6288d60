package ledger

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"stagefs/cache/internal/wire"
	"stagefs/internal/treedir"
)

// treesUnderLocked describes the whole trees that have a path at or below that one.
func (l *Ledger) treesUnderLocked(path string) (found []wire.Copy) {
	prefix := strings.TrimSuffix(filepath.Clean(path), "/") + "/"
	for _, t := range l.forest.trees {
		paths := t.paths()
		at := slices.IndexFunc(paths, func(own string) bool { return strings.HasPrefix(own+"/", prefix) })
		if at >= 0 && t.whole && paths[at] != "" {
			found = append(found, wire.Copy{Path: paths[at], Bytes: t.note.Reserved.Bytes, Files: t.note.Regular})
		}
	}
	return found
}

// ResizeTree records the usage of a generation that the caller is making, and evicts for what it
// reserves anew. It evicts nothing unless that frees enough, and otherwise returns what is lacking.
func (l *Ledger) ResizeTree(name string, usage treedir.Usage) (lacking treedir.Size, err error) {
	short, mustWait, err := l.tryResize(name, usage)
	for mustWait && !l.isClosing() {
		l.awaitEmbargo()
		short, mustWait, err = l.tryResize(name, usage)
	}
	if !short.None() && l.isClosing() { // It has stopped evicting.
		err = ErrClosed
	}
	return room{Bytes: max(0, short.Bytes), Files: max(0, short.Files)}, err
}

func (l *Ledger) tryResize(name string, usage treedir.Usage) (short room, mustWait bool, err error) {
	l.janitor.awaitFirstMatch()
	l.evictor.takeTurn(room{})
	defer l.evictor.endTurn()
	before := l.evictor.reapTrees()
	t, found := before.find(name)
	if !found {
		return room{}, false, errors.New("another program has removed the copy")
	}
	grown := t
	grown.note.Usage = usage
	after := before.with(grown)
	if want := after.charged.Minus(before.charged); !want.None() {
		short, mustWait, err = l.makeRoomForTree(want)
	}
	if err != nil || !short.None() {
		return short, mustWait, err
	}
	if err := t.WriteNote(grown.note); err != nil {
		return room{}, false, err
	}
	l.lock()
	defer l.unlock()
	// A look at the disk from before these writes must not be taken for room that is still free.
	written := usage.Taken.Minus(t.note.Taken)
	l.table.budget.written = l.table.budget.written.Plus(room{Bytes: max(0, written.Bytes), Files: max(0, written.Files)})
	l.forest = l.forest.with(grown)
	return room{}, false, nil
}

// makeRoomForTree returns what is lacking. The caller has the turn.
func (l *Ledger) makeRoomForTree(want room) (short room, mustWait bool, err error) {
	disk, err := l.look()
	if err != nil {
		return room{}, false, err
	}
	shortLocked := func(disk space) room { return l.shortfallLocked(want, disk) }
	l.lock()
	l.evictor.earmarked = want
	short, err = shortLocked(disk), l.fault
	mustWait = l.embargo.unallocated() > 0 || !short.None() && l.embargo.inForce()
	if !mustWait {
		short = l.afterEvictingAllLocked(short, false)
	}
	l.unlock()
	switch {
	case err != nil:
		return room{}, false, err
	case mustWait:
		return want, true, ErrClosed
	case !short.None():
		return short, false, nil
	}
	return l.evictor.cover(disk, shortLocked), false, nil
}

// readTrees renews the ledger's view. Like all that changes the view, it needs the turn.
func (v *evictor) readTrees() *forest {
	l := v.ledger
	f, err := readForest(l.options.Dir)
	l.lock()
	defer l.unlock()
	if err == nil {
		l.forest = f
	}
	return l.forest
}

// reapTrees removes the useless trees that nobody holds, and returns the rest. The caller has the turn.
func (v *evictor) reapTrees() *forest {
	for _, t := range v.readTrees().trees {
		if t.useless && !t.held {
			v.removeTree(t)
		}
	}
	v.ledger.lock()
	defer v.ledger.unlock()
	return v.ledger.forest
}

// removeTree leaves a tree that a job has taken since the view was read. The caller has the turn.
func (v *evictor) removeTree(t tree) (freed room, gone bool) {
	l := v.ledger
	gone = t.Remove()
	l.lock()
	defer l.unlock()
	if !gone {
		t.held = true
		l.forest = l.forest.with(t)
		return room{}, false
	}
	freed = l.forest.yield(t)
	l.forest = l.forest.without(t)
	return freed, true
}

// treeFirstLocked picks an idle tree to evict instead of those copies. The copies go first only if no live
// mount has used them, and they were made before the tree's last use.
func (v *evictor) treeFirstLocked(victims []*entry) (_ tree, found bool) {
	t, found := v.ledger.forest.oldestIdle()
	if !found || len(victims) == 0 {
		return t, found
	}
	used := victims[len(victims)-1].users != 0
	newer := time.UnixMicro(int64(victims[0].id)).After(t.used)
	return t, used || newer
}

// evictTrees drops those of the trees that are wanted gone, and not in use.
func (v *evictor) evictTrees(unwanted func(tree) bool) (tally wire.Evicted) {
	v.takeTurn(room{})
	defer v.endTurn()
	for _, t := range v.readTrees().trees {
		if !unwanted(t) {
			continue
		}
		if _, gone := v.removeTree(t); gone {
			tally.Add(wire.Evicted{Files: t.note.Regular, Bytes: t.note.Taken.Bytes})
		} else {
			tally.InUse += t.note.Regular
		}
	}
	return tally
}
