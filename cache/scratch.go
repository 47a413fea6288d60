package cache

import (
	"errors"
	"fmt"
	"sync"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// ballastStep is how far the ballast may lag behind writes, so that few of them resize it.
const ballastStep = 4 << 20

// Scratch is room on the cache's disk that is promised to one job, outside the cache's limit.
//
// The promise is held by a ballast: a preallocated file as large as the unused part. It shrinks
// after the job's files have grown, or when the disk refuses them, and never earlier.
type Scratch struct {
	cache *Cache
	size  int64

	resizing sync.Mutex
	ballast  int   // -1 once closed
	held     int64 // the ballast's size

	// Guarded by Cache.mu.
	used    int64
	pending int64 // what calls in progress may add to used
	lacking int64
}

// Scratch reserves size, evicting if need be, and takes over the ballast's descriptor. With
// resume it takes up a promise that an earlier process made, and does not fail.
func (c *Cache) Scratch(ballast int, size Size, resume bool) (*Scratch, error) {
	<-c.loaded
	var fs unix.Statfs_t
	var st unix.Stat_t
	err := errors.Join(unix.Fstatfs(ballast, &fs), unix.Fstat(ballast, &st))
	s := &Scratch{cache: c, size: size.of(int64(fs.Blocks) * fs.Frsize), ballast: ballast, held: st.Size}
	if err == nil && !resume {
		err = s.reserve()
	}
	if err != nil && !resume {
		s.Close()
		return nil, fmt.Errorf("cannot reserve %s of scratch in %s: %w. Ask for less with --scratch, or choose another disk with --cache-dir",
			humanize.IBytes(uint64(s.size)), c.options.Dir, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scratches[s] = struct{}{}
	return s, nil
}

// margin covers the file system's own blocks, which are not charged to the job.
func (s *Scratch) margin() int64 { return 1<<20 + s.size/256 }

func (s *Scratch) reserve() error {
	c, want := s.cache, need{bytes: s.size + s.margin()}
	c.evicting.Lock()
	defer c.evicting.Unlock()
	disk, err := c.space()
	if err != nil {
		return err
	}
	c.mu.Lock()
	victims, short := c.pickVictims(c.ledger.diskShortfall(want, disk), c.policy.Now())
	if short.bytes > 0 {
		others := int64(0)
		for other := range c.scratches {
			others += other.size
		}
		c.mu.Unlock()
		return fmt.Errorf("%s is free after eviction, and other jobs hold %s",
			humanize.IBytes(uint64(max(0, want.bytes-short.bytes-1<<20)/257*256)), humanize.IBytes(uint64(others)))
	}
	c.condemnVictims(victims)
	c.ledger.unallocated += want.bytes
	c.mu.Unlock()
	c.dispose(victims)
	err = s.resize(want.bytes)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ledger.unallocated -= want.bytes
	return err
}

func (s *Scratch) resize(size int64) (err error) {
	for again := true; again; again = errors.Is(err, unix.EINTR) {
		if size <= s.held {
			err = unix.Ftruncate(s.ballast, size)
		} else {
			err = unix.Fallocate(s.ballast, 0, s.held, size-s.held)
		}
	}
	if errors.Is(err, unix.EOPNOTSUPP) {
		return errors.New("that disk cannot preallocate")
	}
	var st unix.Stat_t
	if unix.Fstat(s.ballast, &st) == nil {
		s.held = st.Size
	}
	return err
}

// Size is what was promised.
func (s *Scratch) Size() int64 { return s.size }

// Used is what the job's files take.
func (s *Scratch) Used() int64 { return s.Add(0) }

// Add books a change in what the job's files take, and returns their total.
func (s *Scratch) Add(bytes int64) int64 {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	s.used += bytes
	return s.used
}

// ErrScratchFull means that a job has used all the scratch it was promised.
var ErrScratchFull = fmt.Errorf("the scratch is full: %w", unix.ENOSPC)

// Spend runs write, which may take up to bytes more of the disk and must Add what it took.
// If the disk is full, it frees ballast and runs write again.
func (s *Scratch) Spend(bytes int64, write func() error) error {
	c := s.cache
	c.mu.Lock()
	if bytes > 0 && bytes > s.size-s.used-s.pending {
		c.mu.Unlock()
		return ErrScratchFull
	}
	s.pending += bytes
	c.mu.Unlock()
	err := write()
	for try := range 6 {
		if !errors.Is(err, unix.ENOSPC) {
			break
		}
		s.resizing.Lock()
		if s.ballast >= 0 {
			_ = s.resize(max(0, min(s.held-bytes, s.target())-64<<10<<try))
			if try > 0 { // Freed blocks can be used only once the journal has recorded that.
				_ = unix.Fsync(s.ballast)
				c.makeWay(func(disk space) need { return c.ledger.diskShortfall(need{bytes, 1}, disk) })
			}
			err = write()
		}
		s.resizing.Unlock()
	}
	c.mu.Lock()
	s.pending -= bytes
	c.mu.Unlock()
	s.Balance()
	return err
}

func (s *Scratch) target() int64 {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	return max(0, s.size-s.used) + s.margin()
}

// Balance sizes the ballast to what is unused. Call it as soon as files have shrunk.
func (s *Scratch) Balance() {
	s.resizing.Lock()
	defer s.resizing.Unlock()
	if s.ballast < 0 {
		return
	}
	target := s.target()
	if s.held < target-s.margin()/4 || s.held > target+ballastStep {
		_ = s.resize(target)
	}
	s.setLacking(max(0, target-s.held))
}

// setLacking keeps the cache out of room that the ballast could not take back.
func (s *Scratch) setLacking(bytes int64) {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	s.cache.ledger.scratchLacking += bytes - s.lacking
	s.lacking = bytes
}

// Close ends the promise and gives the ballast's room back.
func (s *Scratch) Close() {
	s.resizing.Lock()
	defer s.resizing.Unlock()
	_ = s.resize(0)
	_ = unix.Close(s.ballast)
	s.ballast = -1
	s.setLacking(0)
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	delete(s.cache.scratches, s)
}
