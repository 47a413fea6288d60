package origin

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// leastRoundTrip is more than any call takes that the origin's client answers by itself.
	leastRoundTrip = 100 * time.Microsecond
	// roundTripTries allows for a call that has had to queue.
	roundTripTries = 3

	// A read of less than largeRead says little about the link, and so do all reads until there are enoughRead bytes.
	largeRead  = 512 << 10
	enoughRead = 4 << 20
)

// RoundTrip measures a call to the server that has a directory. Clients differ in what they
// answer from memory, so it tries several kinds of call until one takes time.
func RoundTrip(dir int) (trip time.Duration) {
	calls := []func(){
		func() { _, _ = statx(dir, true) },
		func() {
			if fd, err := unix.Openat(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
				_ = unix.Close(fd)
			}
		},
		func() { _ = unix.Fstatfs(dir, new(unix.Statfs_t)) },
	}
	for _, call := range calls {
		if trip = max(trip, quickest(call)); trip >= leastRoundTrip {
			break
		}
	}
	return trip
}

func quickest(call func()) (least time.Duration) {
	for try := range roundTripTries {
		start := time.Now()
		call()
		if took := time.Since(start); try == 0 || took < least {
			least = took
		}
	}
	return least
}

// RoundTrip measures a call to the origin's server. It gives up if the origin is down.
func (o *Origin) RoundTrip(c Caller) (time.Duration, error) {
	c.AllowStale = true
	return ask(o, c, reads, Target{Path: At(".")}, func(root int) (time.Duration, error) { return RoundTrip(root), nil })
}

// Speedometer finds the rate of the link to the origin from large reads, which may overlap.
type Speedometer struct {
	mu      sync.Mutex
	running int
	busy    timer
	bytes   int64
}

// begin is called as a read of that size begins, and end with what it has got.
func (s *Speedometer) begin(size int) (end func(got int)) {
	if size < largeRead {
		return func(int) {}
	}
	s.count(1, 0)
	return func(got int) { s.count(-1, got) }
}

func (s *Speedometer) count(reads, bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running += reads
	s.busy.run(s.running > 0)
	s.bytes += int64(bytes)
}

// Rate is in bytes a second, or zero if too little has been read to tell.
func (s *Speedometer) Rate() float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bytes < enoughRead {
		return 0
	}
	return float64(s.bytes) / s.busy.total().Seconds()
}
