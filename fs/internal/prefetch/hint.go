package prefetch

import (
	"errors"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// action is what a hint asks for.
type action uint8

const (
	// stat fetches a path's attributes.
	stat action = iota + 1
	// list fetches a directory's listing.
	list
	// resolve follows a symbolic link to its end.
	resolve
	// fill copies a file, or one chunk of it, into the cache.
	fill
)

// hint is one piece of work that a source asks for.
type hint struct {
	action action
	path   string
	caller origin.Caller
	// done, if set, is given the outcome. It runs on a worker, with no mutex held.
	done func(outcome)

	// These are for list.

	offset      uint64
	onlyIfSmall bool // a large directory gives errLargeDirectory

	// The rest is for fill.

	copy     cache.Fill            // the executor adds the path, the version and the source
	freeRoom int64                 // if above zero, data is fetched only while the cache has that much free
	accepts  func(size int64) bool // if set, it decides once the file's size is known
	keepOpen bool                  // hints for more of the file's chunks will follow
	pin      bool
}

var errLargeDirectory = errors.New("the directory is too large to be listed ahead")

// outcome is what came of a hint.
type outcome struct {
	err     error
	attr    origin.Attr    // of stat
	listing *inode.Listing // of list
	target  string         // of resolve

	askedOrigin bool  // fill has opened or revalidated the file
	size        int64 // of the file, if fill went on to copy it; a survey also notes a listing's here
	complete    bool  // fill found room for all that it was to copy
}

// backgroundCaller gives up during an outage, since nobody is waiting for its answer.
func backgroundCaller(as *origin.Identity) origin.Caller {
	return origin.Caller{As: as, AllowStale: true}
}
