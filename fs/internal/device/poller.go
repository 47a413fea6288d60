package device

import (
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// After mostMisses polls in a row have found nothing, only one chance in retryEvery is taken.
	mostMisses = 4
	retryEvery = 32
)

// poller keeps one worker awake for a moment after its reply. A program such as tar sends its next
// request within microseconds, and waking a core that has gone idle takes longer than most answers.
type poller struct {
	mu     sync.Mutex // held while polling
	misses int        // chances since a poll last found a request
}

// await returns once a request can be read, or polling is not worth it.
func (p *poller) await(fd int) {
	// On a single core the program could not run meanwhile.
	if runtime.NumCPU() == 1 || !p.mu.TryLock() {
		return
	}
	defer p.mu.Unlock()
	p.misses++
	if p.misses > mostMisses && p.misses%retryEvery != 0 {
		return
	}
	connection := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	for start := time.Now(); time.Since(start) < pollFor; {
		if ready, _ := unix.Ppoll(connection, &unix.Timespec{}, nil); ready > 0 {
			p.misses = 0
			return
		}
	}
}
