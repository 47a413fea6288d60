package daemon

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"stagefs/cache"
	"stagefs/internal/base/await"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
)

// indexLimit is how long a command waits for the index to be read.
const indexLimit = 8 * time.Second

// noteOrigin adds a mount's origin to the cache's list. Run it in the background: the disk may hang.
func (d *daemon) noteOrigin(mount control.MountSpec) {
	if mount.Scratch != nil {
		return
	}
	d.noting.Lock()
	defer d.noting.Unlock()
	_ = cachedir.NoteOrigin(string(d.spec.Dir), mount.Origin) // If this fails, status lists its files under "/".
}

// answerCommand answers OpClean, OpContents and OpEvict.
func (d *daemon) answerCommand(conn *control.Conn, request control.Message) {
	d.users.Started()
	if !await.Closed(indexLimit, d.ledger.Ready()) {
		conn.Refuse(fmt.Errorf("the index of the cache in %s was not read in %v. Check that its disk works, and try again", d.spec.Dir, indexLimit))
		return
	}
	done := control.Message{Op: control.OpDone}
	switch request.Op {
	case control.OpClean:
		done.Tally = tallyOf(d.ledger.Clean())
	case control.OpEvict:
		done.Tally = d.evict(request.Paths)
	default:
		done.Status = d.contents(request.Paths)
	}
	_ = conn.Send(done)
}

// contents answers OpContents.
func (d *daemon) contents(paths []control.Path) *control.Status {
	status := d.ownStatus()
	if len(paths) == 0 {
		status.Origins = d.byOrigin()
		return status
	}
	status.Path = &control.PathStatus{Path: paths[0]}
	for _, entry := range d.ledger.Copies(string(paths[0])) {
		status.Path.AddFile(entry.Bytes, entry.Pinned)
	}
	return status
}

// byOrigin counts each file for the innermost origin that holds it, and puts the largest first.
func (d *daemon) byOrigin() (origins []control.PathStatus) {
	sums := map[string]*control.PathStatus{"/": {Path: "/"}}
	for _, origin := range cachedir.Origins(string(d.spec.Dir)) {
		sums[string(origin)] = &control.PathStatus{Path: origin}
	}
	for _, entry := range d.ledger.Copies("/") {
		holder := filepath.Join("/", entry.Path)
		for sums[holder] == nil {
			holder = filepath.Dir(holder)
		}
		sums[holder].AddFile(entry.Bytes, entry.Pinned)
	}
	for _, path := range slices.Sorted(maps.Keys(sums)) {
		if sums[path].CachedFiles > 0 {
			origins = append(origins, *sums[path])
		}
	}
	slices.SortStableFunc(origins, func(a, b control.PathStatus) int { return cmp.Compare(b.CachedBytes, a.CachedBytes) })
	return origins
}

// evict drops what is cached at and below absolute paths of origins.
func (d *daemon) evict(paths []control.Path) *control.Tally {
	var files []string
	for _, path := range paths {
		for _, entry := range d.ledger.Copies(string(path)) {
			files = append(files, entry.Path)
		}
	}
	return tallyOf(d.ledger.Evict(files))
}

func tallyOf(evicted cache.Evicted) *control.Tally {
	return &control.Tally{Files: evicted.Files, Bytes: evicted.Bytes, Skipped: evicted.InUse}
}
