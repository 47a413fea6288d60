package cache

import (
	"errors"
	"time"

	"stagefs/cache/internal/ballast"
	"stagefs/cache/internal/copyfile"
	"stagefs/internal/sys/descriptor"
)

const (
	// ballastStep is how far the ballast may lag behind writes, so that few of them resize it.
	ballastStep = 4 << 20
	// reallocations is how often a ballast that is larger than `ulimit -f` shrinks while its scratch fills.
	reallocations = 64
	// fullDiskTries is how often a write is repeated with a smaller ballast.
	fullDiskTries = 6

	// These make up a scratch's margin.
	fixedMargin   = 1 << 20
	marginDivisor = 256
)

var errSlowDisk = errors.New("that disk does not answer")

// adopt takes over the ballast, with whatever an earlier process left in it.
func (s *Scratch) adopt(fd int) {
	sizeLimit := descriptor.MaxFileSize()
	s.ballast = ballast.New(fd, sizeLimit)
	s.lag = ballastStep
	if s.size+s.margin() > sizeLimit { // It then has to be allocated anew each time that it shrinks.
		s.lag = max(ballastStep, s.size/reallocations)
	}
	var inherited int64 // The ledger may have granted an earlier process fewer inodes than it asked for.
	err := s.withBallast(copyfile.Limit, func(b *ballast.Ballast) error {
		inherited = b.FileLimit()
		return nil
	})
	if err == nil && inherited > 0 {
		s.fileLimit = inherited
	}
}

// margin covers the file system's own blocks, which are not charged to the job.
func (s *Scratch) margin() int64 { return fixedMargin + s.size/marginDivisor }

// largestScratchIn is the size of the scratch that takes that much room with its margin.
func largestScratchIn(room int64) int64 {
	return max(0, room-fixedMargin) / (marginDivisor + 1) * marginDivisor
}

// withBallast runs work within a deadline. Past it, work goes on by itself.
func (s *Scratch) withBallast(limit time.Duration, work func(*ballast.Ballast) error) error {
	result := new(error)
	inTime := s.disk.Do(limit, func() {
		s.resizing.Lock()
		defer s.resizing.Unlock()
		if s.ballast == nil {
			return
		}
		*result = work(s.ballast)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.held = s.ballast.Held()
	}, nil)
	if !inTime {
		return errSlowDisk
	}
	return *result
}

// retryOnFullDisk repeats write, and frees more of the ballast before each try. While it does,
// s.retrying keeps Balance from growing the ballast back before write has used the room.
func (s *Scratch) retryOnFullDisk(bytes int64, write func() error) (err error) {
	s.mu.Lock()
	s.retrying++
	s.mu.Unlock()
	for try := range fullDiskTries {
		_ = s.withBallast(patience, func(b *ballast.Ballast) error {
			slack := int64(64<<10) << try
			err := b.Resize(max(0, min(b.Held()-bytes, s.target())-slack))
			if try > 0 {
				b.Sync()
			}
			return err
		})
		if try > 0 {
			s.makeWay(bytes)
		}
		err = write()
		if !diskIsFull(err) {
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retrying--
	return err
}

// target is the size that the ballast should have.
func (s *Scratch) target() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.targetLocked()
}

func (s *Scratch) targetLocked() int64 { return max(0, s.size-s.used) + s.margin() }

// unbalanced returns the size that the ballast should have, if it is far enough from that.
func (s *Scratch) unbalanced() (target int64, resize bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	target = max(s.margin(), s.targetLocked()-s.lent)
	tooSmall := s.held < target-s.margin()/4 && s.retrying == 0
	return target, tooSmall || s.held > target+s.lag
}

// Lend has the ballast leave up to that many bytes free, in place of any earlier loan, and returns how
// many it leaves. The scratch can still use them if they stay free, and the cache cannot.
func (s *Scratch) Lend(bytes int64) (lent int64) {
	s.mu.Lock()
	lent = min(bytes, max(0, s.size-s.used))
	changed := lent != s.lent
	s.lent = lent
	s.mu.Unlock()
	if changed {
		s.Balance()
	}
	return lent
}

// Balance sizes the ballast to what is unused. Call it as soon as files have shrunk.
func (s *Scratch) Balance() {
	if _, resize := s.unbalanced(); resize {
		_ = s.withBallast(copyfile.Limit, func(b *ballast.Ballast) error {
			target, resize := s.unbalanced() // Another call may have done it meanwhile.
			if !resize {
				return nil
			}
			return b.Resize(target)
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	lacking := max(0, s.targetLocked()-s.held)
	if lacking != s.lacking { // The ledger keeps the cache out of that room, and evicts for it.
		s.lacking = lacking
		s.reportLocked()
	}
	if lacking > s.margin()/4 {
		s.balanceLaterLocked()
	}
}

func (s *Scratch) balanceLaterLocked() {
	if s.retry == nil {
		s.retry = time.AfterFunc(balanceEvery, func() {
			s.mu.Lock()
			s.retry = nil
			s.mu.Unlock()
			s.Balance()
		})
	}
}
