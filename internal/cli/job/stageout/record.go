package stageout

import (
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"stagefs/internal/origin"
)

// delivery is what we know of one name in the destination.
type delivery struct {
	local version     // what the job had at that name; zero for an older file that the job has removed
	there origin.Attr // what the destination had when we last looked

	sum     checksum // of the file there, if summed
	summed  bool
	growing bool // the job had it open, so it may have changed within its version
	ours    bool // this job has put it there
}

// record is what the destination has of the local layer, by local path. Rounds share it.
type record struct {
	// since is when the job began, by the destination's clock.
	since int64

	mu         sync.Mutex
	deliveries map[string]delivery
	children   map[string]map[string]bool // the paths of the deliveries in each directory
	byIdentity map[identity]string        // a path of each regular file
	diverted   map[string]string          // where a path has gone instead of to its own name
	cleared    map[string]bool            // whiteouts whose older files are among the deliveries, or gone
	// touched has the files with several names that we have changed through one of them, by inode number.
	touched  map[uint64]origin.Attr
	unsynced map[string]bool // directories in which we have changed names
}

func newRecord(since int64) *record {
	return &record{
		since: since, deliveries: map[string]delivery{}, byIdentity: map[identity]string{}, diverted: map[string]string{},
		children: map[string]map[string]bool{}, cleared: map[string]bool{}, touched: map[uint64]origin.Attr{}, unsynced: map[string]bool{},
	}
}

func (r *record) get(path string) (delivery, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, found := r.deliveries[path]
	return d, found
}

func (r *record) set(path string, d delivery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unindexLocked(path)
	r.deliveries[path] = d
	if dir := filepath.Dir(path); path != "." {
		if r.children[dir] == nil {
			r.children[dir] = map[string]bool{}
		}
		r.children[dir][path] = true
	}
	if d.summed {
		r.byIdentity[d.local.identity] = path
	}
}

// findCopy finds the name under which a local file has been delivered.
func (r *record) findCopy(file identity) (path string, d delivery, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	path = r.byIdentity[file]
	d = r.deliveries[path]
	return path, d, d.summed && d.local.identity == file
}

// forgetTree forgets a path and all that is below it.
func (r *record) forgetTree(path string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetLocked(path)
	delete(r.children[filepath.Dir(path)], path)
}

func (r *record) forgetLocked(path string) {
	for child := range r.children[path] {
		r.forgetLocked(child)
	}
	r.unindexLocked(path)
	delete(r.children, path)
	delete(r.deliveries, path)
	delete(r.diverted, path)
}

func (r *record) unindexLocked(path string) {
	if file := r.deliveries[path].local.identity; r.byIdentity[file] == path {
		delete(r.byIdentity, file)
	}
}

// divert sends a path, and all that is below it, to another place for as long as it exists.
func (r *record) divert(path, target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.diverted[path] = target
}

// target is a local path's place in the destination.
func (r *record) target(path string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for dir := path; dir != "." && len(r.diverted) > 0; dir = filepath.Dir(dir) {
		if target, found := r.diverted[dir]; found {
			return target + path[len(dir):]
		}
	}
	return path
}

// touch is for a file that we have linked, unlinked or changed, which its other names show too.
// They then pass for ours with that content, so the caller must know that nobody else has written it.
func (r *record) touch(there origin.Attr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if there.Nlink > 1 && !there.IsDir() {
		r.touched[there.Ino] = there
	}
}

// touchIfOlder is touch for a file that may be anyone's. One that we have written needs none.
func (r *record) touchIfOlder(there origin.Attr) {
	if there.Ctime <= r.since {
		r.touch(there)
	}
}

// sameContent leaves out the inode number, which sshfs does not keep, and the ctime, which a link moves.
func sameContent(a, b origin.Attr) bool {
	return a.Kind() == b.Kind() && a.Size == b.Size && a.Mtime == b.Mtime
}

// isForeign reports whether someone else has written the file at a name since the job began.
func (r *record) isForeign(path string, there origin.Attr) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.deliveries[path].there
	if there.IsDir() || sameContent(known, there) || sameContent(r.touched[there.Ino], there) {
		return false
	}
	return known.Mode != 0 || there.Ctime > r.since
}

func (r *record) markCleared(whiteout string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleared[whiteout] = true
}

func (r *record) markUnsynced(dir string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unsynced[dir] = true
}

func (r *record) takeUnsynced() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer clear(r.unsynced)
	return slices.Collect(maps.Keys(r.unsynced))
}

// difference is what the destination lacks of a snapshot, and what it has too much.
type difference struct {
	*snapshot
	changed []string
	gone    []string // deliveries, and whiteouts that have not been cleared
}

func (r *record) compare(shot *snapshot) difference {
	r.mu.Lock()
	defer r.mu.Unlock()
	diff := difference{snapshot: shot}
	replaced := map[string]bool{}
	present := 0
	for path, found := range shot.entries {
		d, known := r.deliveries[path]
		if known {
			present++
		}
		if known && found.isDir() && d.local.identity != found.identity {
			replaced[path] = true
		}
		if !d.isOf(found) {
			diff.changed = append(diff.changed, path)
		}
	}
	// A directory that takes another's place travels whole, even with files that were in that one too.
	if len(replaced) > 0 {
		for path, found := range shot.entries {
			if r.deliveries[path].isOf(found) && hasAncestorIn(path, replaced) {
				diff.changed = append(diff.changed, path)
			}
		}
	}
	if present < len(r.deliveries) {
		for path := range r.deliveries {
			if shot.lacks(path) {
				diff.gone = append(diff.gone, path)
			}
		}
	}
	maps.DeleteFunc(r.cleared, func(path string, _ bool) bool { return !shot.whiteouts[path] })
	for path := range shot.whiteouts {
		if _, known := r.deliveries[path]; !known && !r.cleared[path] {
			diff.gone = append(diff.gone, path)
		}
	}
	return diff
}

// isOf reports whether nothing of a local version is left to deliver. A directory's times are set at the end.
func (d delivery) isOf(local version) bool {
	if local.isDir() {
		return d.local.identity == local.identity && d.local.mode == local.mode
	}
	return d.local == local && !d.growing
}

func hasAncestorIn(path string, dirs map[string]bool) bool {
	for path != "." {
		path = filepath.Dir(path)
		if dirs[path] {
			return true
		}
	}
	return false
}

// tally counts the files and links that this job has in the destination.
func (r *record) tally() (files, bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range r.deliveries {
		if d.ours && !d.local.isDir() {
			files++
			bytes += d.local.size
		}
	}
	return files, bytes
}
