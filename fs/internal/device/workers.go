package device

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

var quickReaders = int32(min(residentSlots, 1+runtime.NumCPU()/8))

// startWorker reads and answers requests in a slot. With left, it first finishes the one that is there.
func (d *Device) startWorker(s *slot, left bool) {
	fd := d.hold()
	if fd == nil {
		d.retire(s)
		return
	}
	isRelease := left && d.beginRequest(s)
	if !left {
		d.readers.Add(1)
	}
	d.workers.Go(func() {
		defer fd.Release()
		defer func() { d.retire(s) }()
		if left {
			d.resume(fd.N, s)
			d.endRequest(isRelease)
			if !d.joinReaders(s) {
				return
			}
		}
		for d.receive(fd.N, s) {
			isRead := s.header().Opcode == opRead
			var readOn bool
			if s, readOn = d.handle(fd.N, s); !readOn {
				return
			}
			if !isRead { // What follows a read is read-ahead or a close, and no program waits for those.
				d.poller.await(fd.N)
			}
		}
		d.readers.Add(-1)
	})
}

// handle answers the request in a slot. It returns the slot that the worker has now, and whether
// the worker is to read another request.
func (d *Device) handle(fd int, s *slot) (_ *slot, readOn bool) {
	defer d.endRequest(d.beginRequest(s))
	if d.answerQuickly(fd, s) {
		return s, !d.leaveReaders()
	}
	// This one may take any time, so someone else has to wait for the next.
	d.quickRun.Store(0)
	if d.readers.Add(-1) == 0 && !d.stopping.Load() {
		s = d.addReader(s)
	}
	d.answer(fd, s)
	return s, d.joinReaders(s)
}

func (d *Device) beginRequest(s *slot) (isRelease bool) {
	isRelease = s.header().Opcode == opRelease
	if isRelease {
		d.releases.active.Add(1)
	}
	return isRelease
}

func (d *Device) endRequest(isRelease bool) {
	if isRelease {
		d.releases.active.Add(-1)
		d.releases.signal(0)
	}
}

// addReader starts a worker on a resident slot. If none is free, busy's request moves out to make
// way. It returns where that is now. With no slot free at all, requests wait in the kernel.
func (d *Device) addReader(busy *slot) *slot {
	free := d.freeSlot()
	if free == nil {
		d.starved.Store(true)
		return busy
	}
	free.clear()
	if busy != nil && busy.resident() && !free.resident() {
		busy.moveTo(free)
		busy, free = free, busy
	}
	d.startWorker(free, false)
	return busy
}

func (d *Device) joinReaders(s *slot) bool {
	joins := d.starved.CompareAndSwap(true, false) || s.resident()
	if joins {
		d.readers.Add(1)
	}
	return joins
}

// leaveReaders thins the readers out while requests are quick. One that is already awake takes
// the next request sooner than the kernel can wake another. After only a few quick ones the readers
// stay, since the next slow one would have to start another.
func (d *Device) leaveReaders() bool {
	const longRun = 64
	if d.quickRun.Add(1) < longRun {
		return false
	}
	now := d.readers.Load()
	return now > quickReaders && d.readers.CompareAndSwap(now, now-1)
}

// freeSlot returns a slot with a low number, or nil.
func (d *Device) freeSlot() (s *slot) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if last := len(d.spare) - 1; last >= 0 {
		s, d.spare = d.spare[last], d.spare[:last]
	} else if last := len(d.unused) - 1; last >= 0 && d.fd != nil {
		s, _ = d.mapSlot(d.unused[last])
		if s != nil {
			d.unused = d.unused[:last]
		}
	}
	return s
}

// retire takes back a worker's slot.
func (d *Device) retire(s *slot) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.fd != nil && s.number <= mappedSlots {
		at, _ := slices.BinarySearchFunc(d.spare, s.number, func(other *slot, number int) int { return number - other.number })
		d.spare = slices.Insert(d.spare, at, s)
		return
	}
	if s.header().Length == 0 {
		_ = unix.Madvise(s.memory, unix.MADV_REMOVE)
		d.unused = append(d.unused, s.number)
	}
	_ = unix.Munmap(s.memory)
}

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
