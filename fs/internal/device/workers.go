package device

import (
	"runtime"
	"slices"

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
	if !left {
		d.readers.Add(1)
	}
	d.workers.Go(func() {
		defer fd.Release()
		defer func() { d.retire(s) }()
		if left {
			if d.resume(fd.N, s); !d.joinReaders(s) {
				return
			}
		}
		for d.receive(fd.N, s) {
			if d.answerQuickly(fd.N, s) {
				if d.leaveReaders() {
					return
				}
				continue
			}
			// This one may take any time, so someone else has to wait for the next.
			if d.readers.Add(-1) == 0 && !d.stopping.Load() {
				s = d.addReader(s)
			}
			if d.answer(fd.N, s); !d.joinReaders(s) {
				return
			}
		}
		d.readers.Add(-1)
	})
}

// addReader starts a worker on a resident slot. If none is free, busy's request moves out to make
// way. It returns where that is now. With no slot free at all, requests wait in the kernel.
func (d *Device) addReader(busy *slot) *slot {
	free := d.freeSlot()
	if free == nil {
		d.starved.Store(true)
		return busy
	}
	if free.clear(); busy != nil && busy.resident() && !free.resident() {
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
// the next request sooner than the kernel can wake another.
func (d *Device) leaveReaders() bool {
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
		if s, _ = mapSlot(d.memory, d.unused[last]); s != nil {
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
