package cache

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"stagefs/cache/internal/ballast"
	"stagefs/cache/internal/copyfile"
	"stagefs/cache/internal/ledger"
	"stagefs/cache/internal/link"
	"stagefs/cache/internal/wire"
	"stagefs/internal/sys/await"
)

// ErrScratchFull means that a job has used all the scratch it was promised.
var ErrScratchFull = fmt.Errorf("the scratch is full: %w", unix.ENOSPC)

// Scratch is room on the cache's disk that is promised to one job, outside the cache's limit.
//
// Its blocks are held by a ballast: a preallocated file as large as the unused part. That shrinks
// after the job's files have grown, or when the disk refuses them, and never earlier. Its inodes
// are held by the ledger, which keeps the cache and other scratches from them.
type Scratch struct {
	cache     *Cache
	number    int
	size      int64
	fileLimit int64
	elastic   bool
	lag       int64 // how much larger than the unused part the ballast may be
	disk      await.Gate

	resizing sync.Mutex       // held while waiting for the disk
	ballast  *ballast.Ballast // nil once closed

	mu           sync.Mutex
	held         int64 // the ballast's size
	used         int64
	pending      int64 // what calls in progress may add to used
	files        int64
	pendingFiles int64
	lacking      int64       // what the ballast could not take back
	lent         int64       // what the ballast leaves to the job's elastic scratch
	retrying     int         // writes that are being repeated on a full disk
	retry        *time.Timer // of Balance
	closed       bool
}

// Scratch reserves size, evicting if need be, and takes over the ballast's descriptor. With
// resume it takes up a promise that an earlier process made, and neither fails nor asks the ledger.
func (c *Cache) Scratch(ballast int, size Size, resume bool) (*Scratch, error) {
	var disk unix.Statfs_t
	err := unix.Fstatfs(ballast, &disk)
	s := c.newScratch(size, &disk)
	s.adopt(ballast)
	if resume {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.reportLocked()
		s.balanceLaterLocked() // The last process may have been killed while the ballast was too small.
		return s, nil
	}
	if err == nil {
		err = s.reserve()
	}
	if err != nil {
		return nil, s.refuse(err)
	}
	s.mu.Lock()
	s.lacking = max(0, s.targetLocked()-s.held)
	s.reportLocked()
	s.mu.Unlock()
	c.link.Sync()
	return s, nil
}

// SoftScratch is [Cache.Scratch] for a job that writes to the disk directly. A ballast would be in
// that job's way, so there is none. The ledger keeps the cache and other scratches out of the
// unused room instead, which the caller tells it of through [Scratch.SetUsage].
func (c *Cache) SoftScratch(size Size, resume bool) (*Scratch, error) {
	var disk unix.Statfs_t
	err := unix.Statfs(c.dir, &disk)
	s := c.newScratch(size, &disk)
	if resume {
		return s, nil
	}
	if err == nil {
		err = s.reserve()
	}
	if err != nil {
		return nil, s.refuse(err)
	}
	s.SetUsage(0, 0)
	c.link.Sync()
	return s, nil
}

// refuse closes a scratch that cannot be had, and says what to do.
func (s *Scratch) refuse(cause error) error {
	s.Close()
	return fmt.Errorf("cannot reserve %s of scratch in %s: %w. Ask for less with --scratch, or choose another disk with --cache-dir",
		humanize.IBytes(uint64(s.size)), s.cache.dir, cause)
}

func (c *Cache) newScratch(size Size, disk *unix.Statfs_t) *Scratch {
	bytes := size.Of(int64(disk.Blocks) * disk.Frsize)
	return &Scratch{cache: c, number: int(c.scratches.Add(1)), size: bytes, fileLimit: ledger.FileLimit(bytes, disk)}
}

// reserve has the ledger make room, and then grows the ballast into it. If the ledger does not
// answer it still tries, since the disk may have the room anyway.
func (s *Scratch) reserve() error {
	want := s.size + s.margin()
	promise := wire.Promise{Number: s.number, Bytes: s.size, Lacking: want, FileLimit: s.fileLimit}
	call := wire.Call{Op: wire.OpPromise, Promise: promise, Outranks: s.cache.outranks}
	reply, callErr := s.cache.link.Call(call, link.Limits{Answer: reserveScratchLimit, Patience: reserveScratchPatience})
	switch {
	case reply.Failure != "":
		return errors.New(reply.Failure)
	case reply.Lacking > 0:
		possible := largestScratchIn(want - reply.Lacking)
		return fmt.Errorf("%s is free after eviction, and other jobs hold %s",
			humanize.IBytes(uint64(possible)), humanize.IBytes(uint64(reply.Promised)))
	case callErr == nil:
		s.fileLimit = reply.FileLimit
	}
	err := s.withBallast(patience, func(b *ballast.Ballast) error {
		b.SetFileLimit(s.fileLimit)
		return b.Resize(want)
	})
	if err != nil && callErr != nil {
		return fmt.Errorf("%w, and nothing can be evicted because %w", err, callErr)
	}
	return err
}

func (s *Scratch) reportLocked() {
	s.cache.view.promise(wire.Promise{
		Number: s.number, Bytes: s.size, Lacking: s.lacking, FileLimit: s.fileLimit, FilesUsed: s.files,
		Elastic: s.elastic, Ended: s.closed,
	})
}

// SetUsage records what the files of a soft scratch take, which may be more than was promised.
func (s *Scratch) SetUsage(bytes, files int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.used = bytes
	s.files = min(files, s.fileLimit)
	s.lacking = s.targetLocked()
	s.reportLocked()
}

// Size is what was promised.
func (s *Scratch) Size() int64 { return s.size }

// Used is what the job's files take.
func (s *Scratch) Used() int64 { return s.Add(0) }

// Add books a change in what the job's files take, and returns their total.
func (s *Scratch) Add(bytes int64) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.used += bytes
	return s.used
}

// Files returns how many files and directories the job was promised, and how many it has.
func (s *Scratch) Files() (limit, used int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fileLimit, s.files
}

// AddFiles books a change in the number of the job's files and directories.
func (s *Scratch) AddFiles(delta int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files += delta
	s.reportLocked()
}

// SpendFile runs create, which may make one file or directory and must call AddFiles if it does.
// At the limit it gives [ErrScratchFull] instead. If the disk is full, it evicts and runs create again.
func (s *Scratch) SpendFile(create func() error) error {
	s.mu.Lock()
	if s.files+s.pendingFiles >= s.fileLimit {
		s.mu.Unlock()
		return ErrScratchFull
	}
	s.pendingFiles++
	s.mu.Unlock()
	err := create()
	if diskIsFull(err) {
		s.makeWay(0)
		err = create()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pendingFiles--
	return err
}

func diskIsFull(err error) bool {
	return errors.Is(err, unix.ENOSPC) && !errors.Is(err, ErrScratchFull)
}

// makeWay asks the ledger to evict for a write that found the disk full.
func (s *Scratch) makeWay(bytes int64) {
	_, _ = s.cache.link.Call(wire.Call{Op: wire.OpMakeWay, Bytes: bytes, Outranks: s.cache.outranks}, link.Limits{Answer: reserveLimit})
}

// Spend runs write, which may take up to bytes more of the disk and must Add what it took.
// If the disk is full, it frees ballast and runs write again.
func (s *Scratch) Spend(bytes int64, write func() error) error {
	s.mu.Lock()
	if bytes > 0 && bytes > s.size-s.used-s.pending {
		s.mu.Unlock()
		return ErrScratchFull
	}
	s.pending += bytes
	s.mu.Unlock()
	err := write()
	if diskIsFull(err) {
		err = s.retryOnFullDisk(bytes, write)
	}
	s.mu.Lock()
	s.pending -= bytes
	s.mu.Unlock()
	s.Balance()
	return err
}

// Close ends the promise and gives the ballast's room back.
func (s *Scratch) Close() {
	await.AtMost(copyfile.Limit, func() {
		s.resizing.Lock()
		defer s.resizing.Unlock()
		if s.ballast != nil {
			s.ballast.Close()
			s.ballast = nil
		}
	})
	s.mu.Lock()
	s.closed = true
	s.reportLocked()
	s.mu.Unlock()
	s.cache.link.Sync()
}
