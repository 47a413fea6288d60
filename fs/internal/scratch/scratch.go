// Package scratch keeps a scratch mount within the blocks and inodes that it was promised.
package scratch

import (
	"errors"
	"log/slog"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/fs/internal/counts"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
)

// block is the unit in which a scratch is charged.
const block = 4096

// Promise is the room that the ledger has reserved; see [cache.Scratch].
type Promise interface {
	Size() int64
	Used() int64
	Files() (limit, used int64)
	Add(bytes int64) (used int64)
	AddFiles(delta int64)
	Balance()
	Spend(bytes int64, write func() error) error
	SpendFile(create func() error) error
}

// Config is what the Accounts work with.
type Config struct {
	Promise Promise
	Lock    *journal.Lock
	Nodes   *inode.Table
	Origin  *origin.Origin
	Counts  *counts.Counts
	Log     *slog.Logger
	// AwaitCloses waits a moment for the files that have been closed to be done with.
	AwaitCloses func()
}

// Accounts are what each of a scratch's files takes of its promise.
type Accounts struct {
	with    Config
	charged map[*inode.Node]int64 // the files that take room on the disk; the lock guards it
}

// New has charged nothing yet.
func New(c Config) *Accounts { return &Accounts{with: c, charged: map[*inode.Node]int64{}} }

func roundUp(bytes int64) int64 { return (bytes + block - 1) / block * block }

// costOf is what a file with those attributes takes of the promise. A file's block map and the
// root directory's first block are not charged, so that the whole size is there for data.
func costOf(n *inode.Node, attr origin.Attr) int64 {
	taken, size := attr.Blocks*512, roundUp(attr.Size)
	excessIsBlockMap := taken-size <= size/256+2*block // More than that has been preallocated.
	switch {
	case n.ID() == inode.RootID:
		return max(0, taken-block)
	case excessIsBlockMap:
		return min(taken, size)
	}
	return taken
}

func isFreed(n *inode.Node) bool { return n.Is(inode.Removed) && !n.Is(inode.Open) }

// ChargeLocked comes before a node gets those attributes.
func (a *Accounts) ChargeLocked(n *inode.Node, attr origin.Attr) {
	before, known := a.charged[n]
	if !known && isFreed(n) {
		return
	}
	if !known && n.ID() != inode.RootID {
		a.with.Promise.AddFiles(1)
	}
	a.charged[n] = costOf(n, attr)
	used := a.with.Promise.Add(a.charged[n] - before)
	a.with.Counts.ScratchPeak.Store(max(a.with.Counts.ScratchPeak.Load(), used))
}

// FreeLocked is for a node that has lost a name or its last handle.
func (a *Accounts) FreeLocked(n *inode.Node) {
	cost, known := a.charged[n]
	if !known || !isFreed(n) {
		return
	}
	delete(a.charged, n)
	a.with.Promise.Add(-cost)
	a.with.Promise.AddFiles(-1)
	a.ShrunkLocked()
}

// ShrunkLocked follows a truncation.
func (a *Accounts) ShrunkLocked() { a.with.Lock.After(a.with.Promise.Balance) }

// ForName runs work, which makes a file, directory or link.
func (a *Accounts) ForName(work func() error) error {
	return a.spend(block, func() error { return a.with.Promise.SpendFile(work) })
}

// ForData runs work, which fills that range of a node's file through that descriptor.
func (a *Accounts) ForData(c request.Caller, n *inode.Node, open *origin.File, off, size int64, work func() error) error {
	var needed int64
	a.with.Lock.Do(func() {
		// A write allocates at most the blocks of its range, and at most those that the file does not have yet.
		end := roundUp(off + size)
		inRange := end - off/block*block
		lacking := max(end, n.Attr().Size) - costOf(n, n.Attr())
		if size > 0 {
			needed = max(0, min(inRange, lacking))
		}
	})
	return a.spend(needed, func() error {
		err := work()
		if now, statErr := a.with.Origin.Stat(c.Origin(), origin.Target{File: open}); statErr == nil {
			a.with.Lock.Do(func() { a.with.Nodes.SetVersion(n, now, a.with.Nodes.Now()) })
		}
		return err
	})
}

// spend runs work, which must fit in what is left of the promise.
func (a *Accounts) spend(bytes int64, work func() error) error {
	err := a.with.Promise.Spend(bytes, work)
	if errors.Is(err, cache.ErrScratchFull) {
		a.with.AwaitCloses() // A removed file may have been closed just now.
		err = a.with.Promise.Spend(bytes, work)
	}
	if errors.Is(err, cache.ErrScratchFull) {
		a.with.Counts.ScratchRefusals.Add(1)
		a.with.Log.Warn("the scratch is full; ask for more with --scratch", "size", a.with.Promise.Size())
	}
	return err
}

// Describe has df show the promise instead of the disk.
func (a *Accounts) Describe(disk *unix.Statfs_t) {
	disk.Bsize = block
	disk.Frsize = block
	disk.Blocks = uint64(a.with.Promise.Size()) / block
	disk.Bfree = uint64(max(0, a.with.Promise.Size()-a.with.Promise.Used())) / block
	disk.Bavail = disk.Bfree
	limit, used := a.with.Promise.Files()
	disk.Files = uint64(limit)
	disk.Ffree = uint64(max(0, limit-used))
}
