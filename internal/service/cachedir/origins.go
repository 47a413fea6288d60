package cachedir

import (
	"path/filepath"
	"slices"

	"stagefs/internal/service/control"
)

const (
	originsName = "origins"
	maxOrigins  = 256
)

// Origins lists the origins that the cache has been used for. They only serve to sort its files
// for status, so a list that is missing or damaged is an empty one.
func Origins(dir string) (origins []control.Path) {
	if readJSON(filepath.Join(dir, originsName), &origins) != nil {
		return nil
	}
	return origins
}

// NoteOrigin adds to that list, and drops the oldest from a full one. Only the daemon calls it.
func NoteOrigin(dir string, origin control.Path) error {
	origins := Origins(dir)
	if slices.Contains(origins, origin) {
		return nil
	}
	origins = append(origins[max(0, len(origins)+1-maxOrigins):], origin)
	return writeJSON(filepath.Join(dir, originsName), origins)
}
