package daemon

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"stagefs/cache"
	"stagefs/internal/base/await"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
)

// isRecord tells the stored listing of a static directory from the copy of a file.
func isRecord(entry cache.Copy) bool { return strings.ContainsRune(entry.Path, 0) }

// noteOrigin adds a mount's origin to the cache's list. Run it in the background: the disk may hang.
func (d *daemon) noteOrigin(mount control.MountSpec) {
	if mount.Scratch != nil {
		return
	}
	d.noting.Lock()
	defer d.noting.Unlock()
	_ = cachedir.NoteOrigin(string(d.spec.Dir), mount.Origin) // If this fails, status lists its files under "/".
}

// contents answers OpContents.
func (d *daemon) contents(paths []control.Path) *control.Status {
	await.Closed(saveLimit, d.cache.Ready())
	status := d.ownStatus()
	if len(paths) == 0 {
		status.Origins = d.byOrigin()
		return status
	}
	status.Path = &control.PathStatus{Path: paths[0]}
	for entry := range d.cache.Copies(string(paths[0])) {
		count(status.Path, entry)
	}
	return status
}

func count(sum *control.PathStatus, entry cache.Copy) {
	if !isRecord(entry) {
		sum.AddFile(entry.Bytes, entry.Pinned)
	}
}

// byOrigin counts each file for the innermost origin that holds it, and puts the largest first.
func (d *daemon) byOrigin() (origins []control.PathStatus) {
	sums := map[string]*control.PathStatus{"/": {Path: "/"}}
	for _, origin := range cachedir.Origins(string(d.spec.Dir)) {
		sums[string(origin)] = &control.PathStatus{Path: origin}
	}
	for entry := range d.cache.Copies("/") {
		holder := filepath.Join("/", entry.Path)
		for sums[holder] == nil {
			holder = filepath.Dir(holder)
		}
		count(sums[holder], entry)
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
	await.Closed(saveLimit, d.cache.Ready())
	var files []string
	for _, path := range paths {
		for entry := range d.cache.Copies(string(path)) {
			if isRecord(entry) {
				d.cache.Forget(entry.Path)
			} else {
				files = append(files, entry.Path)
			}
		}
	}
	return tallyOf(d.cache.Evict(files))
}
