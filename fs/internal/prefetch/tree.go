// Package prefetch does work on the origin before a program asks for it. A [Plan] copies the files
// that a user names. [Ahead] watches what programs do, and works ahead of them in parallel: it lists
// the directories that they work in, fetches attributes and small files there, and follows walks.
// A [Replay] fetches what an earlier start of the job used.
package prefetch

import (
	"strings"
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// Tree is what prefetching needs of a mount. Paths are relative to its root, which is ".". What a
// call finds is entered in the mount's table, and what is fresh there costs no call to the origin.
type Tree interface {
	// Absolute is the path by which the cache knows a file.
	Absolute(path string) string
	// Stat looks a path up, and reads it if it is a symbolic link.
	Stat(c origin.Caller, path string) (origin.Attr, error)
	Readlink(c origin.Caller, path string) (string, error)
	List(c origin.Caller, path string) (*inode.Listing, error)
	// Open opens a file on the origin. Programs that open it meanwhile wait until it is closed.
	Open(c origin.Caller, path string) (File, error)
	// Check says what a file still needs for a program's open to be quick.
	Check(c origin.Caller, path string) Need
	// Revalidate checks a cached file with one call, and reports whether its copy can be served now.
	Revalidate(c origin.Caller, path string) bool
	// Pin notes that a file's copy is pinned, for a later server.
	Pin(path string)
}

// Need is what a file lacks.
type Need uint8

const (
	// Nothing is needed, or nothing would help.
	Nothing Need = iota
	// Revalidation is needed for a file that has a whole copy.
	Revalidation
	// Data is needed for a file that has no whole copy.
	Data
	// Taken means that a program has the file in hand, so it is too late to work ahead of it.
	Taken
)

// File is a file that is open on the origin.
type File struct {
	Path    string // absolute
	Version cache.Version
	// Source is nil if the file cannot be cached just now. SettlesIn then says how long to wait,
	// if it is only too young.
	Source    cache.Source
	SettlesIn time.Duration
	// MayBeOnTape files are read only if a user has asked for them.
	MayBeOnTape bool
	// Close lets go of the file. Share only lets programs go ahead, for a caller that keeps it long.
	Close, Share func()
}

func join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

// split undoes join.
func split(path string) (dir, name string) {
	at := strings.LastIndexByte(path, '/')
	if at < 0 {
		return ".", path
	}
	return path[:at], path[at+1:]
}
