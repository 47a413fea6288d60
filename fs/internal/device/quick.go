package device

import (
	"bytes"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Before a worker starts on a request that may wait, it has to wake another to read the next one.
// That costs more than most answers do, so the worker first tries to answer without waiting.

// maxQuickRead is the most that a worker copies while nobody else may be reading requests.
const maxQuickRead = 128 << 10

// answerQuickly answers a request if that needs no waiting, and reports whether it has.
func (d *Device) answerQuickly(fd int, s *slot) (done bool) {
	defer d.dieOfPanic(s)
	header := s.header()
	d.reopens.noteCaller(header)
	if d.reopens.answer(fd, s) {
		return true
	}
	switch header.Opcode {
	case opNotifyReply:
		barrier := header.Unique
		s.clear()
		d.releases.signal(barrier)
		return true
	case opIoctl, opForget:
		d.answer(fd, s)
		return true
	case opLookup:
		name := bytes.TrimSuffix(s.request()[unsafe.Sizeof(*header):], []byte{0})
		return replyFromSlot(fd, s, func(out *fuse.EntryOut) bool { return d.fs.QuickLookup(header, string(name), out) })
	case opOpen:
		in := (*fuse.OpenIn)(unsafe.Pointer(header))
		return replyFromSlot(fd, s, func(out *fuse.OpenOut) bool { return d.fs.QuickOpen(in, out) })
	case opRelease:
		in := (*fuse.ReleaseIn)(unsafe.Pointer(header))
		return replyFromSlot(fd, s, func(*struct{}) bool { return d.fs.QuickRelease(in) })
	case opRead:
		return d.readQuickly(fd, s)
	}
	return false
}

// replyFromSlot sends the reply that fill makes, unless fill gives up. The reply is made in the
// slot, where a later server would find it.
func replyFromSlot[Out any](fd int, s *slot, fill func(*Out) bool) (done bool) {
	room := s.replyRoom()
	out := (*Out)(unsafe.Pointer(&room[headerSize]))
	clear(bytesOf(out))
	if !fill(out) {
		return false
	}
	stopIfFailing()
	putOutHeader(room, s.header().Unique, int(unsafe.Sizeof(*out)))
	s.state().Store(answered)
	_, _ = unix.Write(fd, s.reply())
	s.clear()
	return true
}

func (d *Device) readQuickly(fd int, s *slot) (done bool) {
	in := (*fuse.ReadIn)(unsafe.Pointer(s.header()))
	if in.Offset != 0 || in.Size > maxQuickRead {
		return false
	}
	reply := longReplies.Get().(*[MaxWrite + 4096]byte)
	defer longReplies.Put(reply)
	size, done := d.fs.QuickRead(in, reply[headerSize:][:in.Size])
	if !done {
		return false
	}
	stopIfFailing()
	putOutHeader(reply[:], in.Unique, size)
	_, _ = unix.Write(fd, reply[:headerSize+size])
	s.clear()
	return true
}

// putOutHeader starts a successful reply, of size more bytes, in place.
func putOutHeader(reply []byte, unique uint64, size int) {
	*(*fuse.OutHeader)(unsafe.Pointer(&reply[0])) = fuse.OutHeader{Length: uint32(headerSize + size), Unique: unique}
}
