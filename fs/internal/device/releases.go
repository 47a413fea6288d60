package device

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// The kernel reports a last close only after close has returned, so a program's next call can
// overtake the work of that RELEASE. But requests are queued in order. A barrier is a request that we
// have the kernel queue, by asking it for no bytes of the root: once that arrives, every RELEASE
// that was queued before it has been read.

// releases tells when the RELEASE requests so far have been answered.
type releases struct {
	active  atomic.Int32 // in the hands of a worker
	waiters atomic.Int32

	mu       sync.Mutex
	sent     uint64        // the number of the last barrier
	arrived  uint64        // the highest that has come back
	progress chan struct{} // closed at the next barrier or answer; nil while nobody waits
}

// signal wakes the waiters, after a barrier with that number or, with zero, after an answer.
func (r *releases) signal(barrier uint64) {
	if r.waiters.Load() == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if barrier <= r.sent { // Any other was an earlier server's.
		r.arrived = max(r.arrived, barrier)
	}
	if r.progress != nil {
		close(r.progress)
		r.progress = nil
	}
}

func (r *releases) state() (arrived uint64, progress <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.progress == nil {
		r.progress = make(chan struct{})
	}
	return r.arrived, r.progress
}

// AwaitReleases waits until every file that has been closed so far has had its RELEASE answered,
// or until giveUp is true.
func (d *Device) AwaitReleases(giveUp func() bool) {
	r := &d.releases
	r.waiters.Add(1)
	defer r.waiters.Add(-1)
	barrier := d.sendBarrier()
	gone := d.gone
	for {
		arrived, progress := r.state()
		allRead := arrived >= barrier || d.stopping.Load()
		if allRead && !d.releaseArriving() && r.active.Load() == 0 {
			return
		}
		if allRead && giveUp() {
			return
		}
		select {
		case <-progress:
		case <-gone:
			gone = nil
			barrier = 0
		case <-time.After(giveUpCheck):
			barrier = 0 // Every slot is taken. Do not depend on one coming free.
		}
	}
}

// sendBarrier returns the barrier's number, or zero if none will come.
func (d *Device) sendBarrier() uint64 {
	r := &d.releases
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sent++
	retrieve := fuse.NotifyRetrieveOut{NotifyUnique: r.sent, Nodeid: fuse.FUSE_ROOT_ID}
	if d.send(notificationOf(fuse.NOTIFY_RETRIEVE_CACHE, bytesOf(&retrieve))) != nil {
		return 0
	}
	return r.sent
}

// releaseArriving reports whether a slot has a RELEASE that its worker may not have counted yet.
func (d *Device) releaseArriving() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for number := 1; number <= residentSlots && d.fd != nil; number++ {
		if header := peek(d.memory, number); header.Length != 0 && header.Opcode == opRelease {
			return true
		}
	}
	return false
}
