package device

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Serve answers what an earlier process left, and then all that comes.
func (d *Device) Serve() {
	var left []*slot
	d.repeats = map[uint64]bool{}
	// A new mount has touched only slot 0, and is spared a look at thousands.
	_, err := unix.Seek(d.memory, slotSize, unix.SEEK_DATA)
	untouched := errors.Is(err, unix.ENXIO)
	for number := maxSlots - 1; number > 0; number-- {
		if untouched || peek(d.memory, number).Length == 0 {
			d.unused = append(d.unused, number)
			continue
		}
		s, err := d.mapSlot(number)
		switch {
		case err != nil:
		case d.inherit(s):
			left = append(left, s)
		default:
			s.clear()
			d.retire(s)
		}
	}
	if last := len(left) - 1; last >= 0 {
		left[last] = d.addReader(left[last])
	} else {
		d.addReader(nil)
	}
	for _, s := range left {
		d.startWorker(s, true)
	}
}

// inherit reports whether a slot's request still has to be answered.
func (d *Device) inherit(s *slot) bool {
	header, arrived := s.header(), s.state().Load() != arriving
	if _, moved := d.repeats[header.Unique]; moved || header.Opcode == opInterrupt || header.Opcode == opNotifyReply {
		return false
	}
	d.repeats[header.Unique] = arrived
	// The kernel may have given up half-way through the copy.
	whole := arrived || s.fitsPage() || d.awaited(header.Unique)
	if whole && s.state().Load() != panicked {
		return true
	}
	if header.Opcode == opWrite {
		d.fs.WriteLost(header.NodeId)
	}
	_ = d.send(outHeader(header.Unique, fuse.EIO, 0))
	return false
}

// awaited reports whether the kernel is known to be waiting for that request. It looks a
// request up before it refuses a malformed reply to its interruption.
func (d *Device) awaited(unique uint64) bool {
	if d.offered.Minor < 28 { // Interruptions had numbers of their own.
		return false
	}
	return errors.Is(d.send(append(outHeader(unique|1, fuse.EAGAIN, 1), 0)), unix.EINVAL)
}

// Repeated reports whether an earlier process may have carried out that request.
func (d *Device) Repeated(unique uint64) bool { return d.repeats[unique] }

// resume finishes a request that an earlier process had read.
func (d *Device) resume(fd int, s *slot) {
	if s.state().Load() == answered {
		_, _ = unix.Write(fd, s.reply())
		s.clear()
		return
	}
	if d.offered.Minor >= 30 { // If it was interrupted, the kernel will say so again.
		_, _ = unix.Write(fd, outHeader(s.header().Unique|1, fuse.EAGAIN, 0))
	}
	s.state().Store(received)
	if !d.reopens.answer(fd, s) {
		d.answer(fd, s)
	}
}
