package prefetch

import (
	"time"

	"stagefs/cache"
	"stagefs/fs/internal/inode"
	"stagefs/internal/origin"
)

// Tree is what prefetching needs of a mount. Paths are relative to its root, which is ".". What a
// call finds is entered in the mount's table, and what is fresh there costs no call to the origin.
type Tree interface {
	// Stat looks a path up. If it is a symbolic link, Stat reads its target too.
	Stat(c origin.Caller, path string) (attr origin.Attr, target string, err error)
	// List starts at an offset, which is zero or that of [inode.Listing.Next].
	List(c origin.Caller, path string, offset uint64) (*inode.Listing, error)
	// Inspect tells what the table has on a file. It asks the origin only for the directories above it.
	Inspect(c origin.Caller, path string) (FileState, error)
	// Open opens a file on the origin. Programs that open it meanwhile wait until it is shared or closed.
	Open(c origin.Caller, path string) (File, error)
	// Revalidate checks a cached file with one call, and reports whether its copy can be served now.
	Revalidate(c origin.Caller, path string) bool
	// Pin notes that a file's copy is pinned, for a later server.
	Pin(path string)
}

// FileState is what a mount knows of a file.
type FileState struct {
	Ready   bool // an open would be served from its copy, with no call to the origin
	Busy    bool // a program has it open, or is opening it
	WasRead bool // a program has read it
}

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

// Cache is what prefetching needs of a [cache.Cache].
type Cache interface {
	Load(path string)
	Has(path string, version cache.Version) bool
	HasAnyVersion(path string) bool
	HasRoom(bytes int64) bool
	Room() cache.Room
	Fill(cache.Fill) (complete bool, err error)
	Prepare(path string, chunk int64)
	Keep(path string, pin bool)
}
