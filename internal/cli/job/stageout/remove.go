package stageout

import (
	"maps"
	"path/filepath"

	"stagefs/internal/origin"
)

// removeAll removes what the job has removed, and what earlier doubts have left of the names that now have a whole file.
func (r *round) removeAll() {
	for _, c := range r.changes {
		if c.done && c.doubt == whole && c.way != merge && c.way != amend && !c.growing && c.unit == nil {
			r.removeLeftovers(c.target)
		}
	}
	incomplete := r.where(func(c *change) bool { return !c.done && !c.isLog && !c.growing })
	gone := map[string]bool{}
	for _, path := range r.removals {
		if _, known := r.record.get(path); known || r.shot.whiteouts[path] { // Else it went with a directory that was swapped.
			gone[path] = true
		}
	}
	var tops []string
	for path := range gone {
		switch {
		case hasAncestorIn(path, gone):
		case len(incomplete) > 0 || r.keepsOld:
			r.stale[path] = errHeldBack
		default:
			tops = append(tops, path)
		}
	}
	pointers, data := r.splitPointers(tops)
	for _, wave := range [][]string{pointers, data} {
		_ = inParallel(wave, func(path string) error {
			err := r.remove(path)
			r.mu.Lock()
			defer r.mu.Unlock()
			if err != nil {
				r.stale[path] = err
			}
			return nil
		})
	}
}

// splitPointers finds the small files, which go first: a marker must not outlast its data.
func (r *round) splitPointers(paths []string) (pointers, rest []string) {
	_ = inParallel(paths, func(path string) error {
		known, _ := r.record.get(path)
		there := known.there
		if there.Mode == 0 {
			there, _ = r.remote.stat(r.record.target(path))
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if !there.IsDir() && there.Size <= pointerSize {
			pointers = append(pointers, path)
		} else {
			rest = append(rest, path)
		}
		return nil
	})
	return pointers, rest
}

// remove removes a path and all that is below it, but for what someone else has written meanwhile.
func (r *round) remove(path string) error {
	target := r.record.target(path)
	own, hasForeign, err := r.surveyOwn(path)
	if err != nil {
		return err
	}
	// Only a whiteout says that the job has removed older files. A cleaner may have emptied the local layer.
	if !r.shot.whiteouts[path] {
		count := len(own)
		maps.DeleteFunc(own, func(below string, _ origin.Attr) bool {
			_, known := r.record.get(below)
			return !known && !r.leftovers.has(target+below[len(path):])
		})
		hasForeign = hasForeign || len(own) < count
	}
	doomed := tree{}
	for below, attr := range own {
		r.record.touch(attr)
		doomed[target+below[len(path):]] = attr
	}
	// A directory goes in one step, so that it is never seen with only some of its files.
	if !own[path].IsDir() || len(own) == 1 || hasForeign || r.staging.discard(target) != nil {
		if err := r.remote.removeTree(doomed); err != nil {
			return err
		}
	}
	if len(own) > 0 {
		r.removeLeftovers(target)
	}
	r.record.forgetTree(path)
	r.record.markCleared(path)
	r.record.markUnsynced(filepath.Dir(path))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.removed += int64(len(own))
	if hasForeign {
		return errNotOurs
	}
	return nil
}

func (r *round) removeLeftovers(target string) {
	for _, path := range r.leftovers.take(target) {
		if r.staging.discard(path) == nil {
			r.mu.Lock()
			r.tidied = append(r.tidied, path)
			r.mu.Unlock()
		}
	}
}
