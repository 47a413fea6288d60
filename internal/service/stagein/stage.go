// Package stagein puts a whole copy of a directory or an archive, called a tree, on the cache's disk.
package stagein

import (
	"context"
	"errors"
	"os"
	"time"

	"stagefs/internal/origin"
	"stagefs/internal/service/control"
)

// ErrNoRoom means that the tree does not fit the cache.
var ErrNoRoom = errors.New("it does not fit the cache")

// Form is how a job is shown a tree. Each form has trees of its own.
type Form int

const (
	// InPlace is a read-only bind at Request.At.
	InPlace Form = iota
	// Elsewhere is a read-only bind at another path. Relative links that leave the tree are made absolute.
	Elsewhere
	// Linked is Elsewhere by a symbolic link, which cannot be read-only. So nothing in the tree has a write bit.
	Linked
)

// Request asks for a tree. Its paths are absolute, with symbolic links resolved.
type Request struct {
	Source string // a directory or an archive
	At     string // the directory that the tree stands for; for a directory it is Source
	Form   Form
	// Through, if set, is another way to Source, such as a shared mount. File data is read from there.
	Through string

	Cache   control.CacheSpec
	User    *origin.Identity // set when root stages for someone else, who then owns the files
	Timeout time.Duration    // for a silent origin; zero waits for ever
	// Show, if set, is called twice a second from another goroutine, and never after Stage has returned.
	Show func(Progress)
}

// Progress counts what has been read of the source. TotalFiles is zero for an archive.
type Progress struct{ Files, TotalFiles, Bytes, TotalBytes int64 }

// Tree is a whole, checked copy, which is not evicted before Close.
type Tree struct {
	Dir          string // to bind or link
	Files, Bytes int64
	Fetched      int64 // the bytes that this call read of the source
	Warnings     []string
	// Hold keeps the tree for as long as any process has a duplicate of it.
	Hold *os.File
}

// Stage returns the tree that matches the source now, and makes it if need be. Its errors name the
// cause and the fix, and leave it to the caller to name the source.
func Stage(context.Context, Request) (*Tree, error) { return nil, errors.ErrUnsupported }

// HoldWhileExists keeps the tree after Close, for as long as there is something at path.
func (t *Tree) HoldWhileExists(string) error { return errors.ErrUnsupported }

// Close waits until a new tree is safe on the disk, and lets go of it.
func (t *Tree) Close() {}
