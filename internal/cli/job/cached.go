package job

import (
	"path/filepath"
	"slices"
	"strings"

	"stagefs/internal/service/mounts"
)

// cachedOrigin is an origin as a job finds it, whoever keeps its mount: this process, the step's host or a prolog.
type cachedOrigin struct {
	Origin string // a directory, or a single file
	Point  string // where the job finds it
	Mount  mounts.Info
	Inside string // the origin's path in that mount

	Tree *shownTree // nil unless it is a staged tree, which has no Mount

	Borrowed bool // the mount is a prolog's
	Closed   bool // root cannot enter it
}

// cachedOrigins are in the order in which they were mounted.
type cachedOrigins []cachedOrigin

// cover tells whether a path of the job leads into one of the mounts.
func (all cachedOrigins) cover(path string) bool {
	return slices.ContainsFunc(all, func(c cachedOrigin) bool { return mounts.Within(path, c.Point) })
}

func (all cachedOrigins) closeToRoot(path string) bool {
	return slices.ContainsFunc(all, func(c cachedOrigin) bool { return c.Closed && mounts.Within(path, c.Point) })
}

// pointOf is where the job finds that very origin.
func (all cachedOrigins) pointOf(origin string) (point string, found bool) {
	at := slices.IndexFunc(all, func(c cachedOrigin) bool { return c.Origin == origin })
	if at < 0 {
		return "", false
	}
	return all[at].Point, true
}

// locate finds the mount that serves a path of an origin, which is the innermost, and the path in that mount.
// For a path of a tree, which has no mount, inside is empty.
func (all cachedOrigins) locate(path string) (mount mounts.Info, inside string, found bool) {
	var innermost cachedOrigin
	for _, c := range all {
		if mounts.Within(path, c.Origin) && len(c.Origin) >= len(innermost.Origin) {
			innermost, found = c, true
		}
	}
	if innermost.Tree != nil {
		return mounts.Info{}, "", true
	}
	return innermost.Mount, filepath.Join(innermost.Inside, strings.TrimPrefix(path, innermost.Origin)), found
}
