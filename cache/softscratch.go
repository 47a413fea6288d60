package cache

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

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
		s.Close()
		return nil, fmt.Errorf("cannot make room for %s of scratch in %s: %w. Ask for less with --scratch, or choose another disk with --cache-dir",
			humanize.IBytes(uint64(s.size)), c.dir, err)
	}
	s.SetUsage(0, 0)
	c.link.Sync()
	return s, nil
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
