package device

import (
	"bytes"
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	opForget      = 2
	opReadlink    = 5
	opOpen        = 14
	opRelease     = 18
	opRead        = 15
	opGetxattr    = 22
	opListxattr   = 23
	opInit        = 26
	opReaddir     = 28
	opInterrupt   = 36
	opIoctl       = 39
	opBatchForget = 42

	headerSize = int(unsafe.Sizeof(fuse.OutHeader{}))
	maxReaders = 4
)

const (
	// Answered is the status of a request whose handler has replied by itself.
	Answered = fuse.Status(511)
	// RootAlias stands for the root in requests for the one name that go-fuse keeps to itself.
	RootAlias = 1 << 62
)

var quickReaders = int32(min(maxReaders, 1+runtime.NumCPU()/8))

var longReplies = sync.Pool{New: func() any { return new([MaxWrite + 4096]byte) }}

func (d *Device) startWorker(s *slot, occupied bool) {
	fd := d.hold()
	if fd == nil {
		d.retire(s)
		return
	}
	if !occupied {
		d.readers.Add(1)
	}
	d.workers.Go(func() {
		defer fd.Release()
		defer d.retire(s)
		if occupied {
			if d.resume(fd.N, s); !d.joinReaders() {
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
				d.addReader()
			}
			if d.answer(fd.N, s); !d.joinReaders() {
				return
			}
		}
		d.readers.Add(-1)
	})
}

func (d *Device) joinReaders() bool {
	for {
		if now := d.readers.Load(); now >= maxReaders {
			return false
		} else if d.readers.CompareAndSwap(now, now+1) {
			return true
		}
	}
}

// leaveReaders thins the readers out while requests are quick. One that is already awake takes
// the next request sooner than the kernel can wake another.
func (d *Device) leaveReaders() bool {
	now := d.readers.Load()
	return now > quickReaders && d.readers.CompareAndSwap(now, now-1)
}

// receive waits for a request, until the device stops or the connection ends.
func (d *Device) receive(fd int, s *slot) bool {
	for !d.stopping.Load() {
		_, err := unix.Read(fd, s.memory[requestAt:])
		if err == nil {
			s.state().Store(received)
			return true
		}
		s.clear()
		if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ECONNABORTED) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EBADF) {
			d.vanish()
			break
		}
	}
	return false
}

// answerQuickly answers an open or a close that needs no waiting, and reports whether it was one.
func (d *Device) answerQuickly(fd int, s *slot) (done bool) {
	header := s.header()
	reply := (*struct {
		fuse.OutHeader
		fuse.OpenOut
	})(unsafe.Pointer(&s.replyRoom()[0]))
	defer func() { _ = recover() }() // The long way will panic too, and tell the log.
	switch {
	case header.Opcode == opOpen && d.fs.QuickOpen((*fuse.OpenIn)(unsafe.Pointer(header)), &reply.OpenOut):
		reply.OutHeader = fuse.OutHeader{Length: uint32(unsafe.Sizeof(*reply)), Unique: header.Unique}
	case header.Opcode == opRelease && d.fs.QuickRelease((*fuse.ReleaseIn)(unsafe.Pointer(header))):
		reply.OutHeader = fuse.OutHeader{Length: uint32(headerSize), Unique: header.Unique}
	default:
		return false
	}
	s.state().Store(answered)
	_, _ = unix.Write(fd, s.reply())
	s.clear()
	return true
}

// resume finishes a request that an earlier process had read.
func (d *Device) resume(fd int, s *slot) {
	header, state := s.header(), s.state().Load()
	switch {
	case state == answered:
		_, _ = unix.Write(fd, s.reply())
	case header.Opcode == opInterrupt:
	case state == arriving && !s.fitsPage() && !d.awaited(fd, header.Unique):
		// The kernel may have given up half-way through the copy.
		_, _ = unix.Write(fd, outHeader(header.Unique, fuse.EIO, 0))
	default:
		if d.kernel.Minor >= 30 { // If it was interrupted, the kernel will say so again.
			_, _ = unix.Write(fd, outHeader(header.Unique|1, fuse.EAGAIN, 0))
		}
		s.state().Store(received)
		d.answer(fd, s)
	}
	s.clear()
}

// awaited reports whether the kernel is known to be waiting for that request. It looks a
// request up before it refuses a malformed reply to its interruption.
func (d *Device) awaited(fd int, unique uint64) bool {
	if d.kernel.Minor < 28 { // Interruptions had numbers of their own.
		return false
	}
	_, err := unix.Write(fd, append(outHeader(unique|1, fuse.EAGAIN, 1), 0))
	return errors.Is(err, unix.EINVAL)
}

func (d *Device) answer(fd int, s *slot) {
	header, request, room := s.header(), s.request(), s.replyRoom()
	long := false
	switch header.Opcode {
	case opForget, opBatchForget:
		// Forgetting twice would lose a node that is in use; not at all only keeps one.
		request = bytes.Clone(request)
		s.clear()
	case opRead, opReaddir, opReadlink, opGetxattr, opListxattr, opIoctl:
		buffer := longReplies.Get().(*[MaxWrite + 4096]byte)
		defer longReplies.Put(buffer)
		room, long = buffer[:], true
	}
	if header.NodeId == fuse.FUSE_ROOT_ID && bytes.Contains(request, []byte(".go-fuse-epoll-hack\x00")) {
		header.NodeId = RootAlias
	}
	n, status := d.server.HandleRequest([][]byte{request}, [][]byte{room})
	if !status.Ok() {
		n = copy(room, outHeader(header.Unique, status, 0))
	}
	if reply := (*fuse.OutHeader)(unsafe.Pointer(&room[0])); n > 0 && reply.Status != -int32(Answered) {
		if !long {
			s.state().Store(answered)
		}
		if _, err := unix.Write(fd, room[:n]); errors.Is(err, unix.EINVAL) && header.Opcode != opInterrupt {
			d.options.Logger.Printf("the kernel refused the reply to opcode %d", header.Opcode)
			_, _ = unix.Write(fd, outHeader(header.Unique, fuse.EIO, 0))
		}
	}
	s.clear()
}

// outHeader starts a reply, or with a unique of zero a notification, of size more bytes.
func outHeader(unique uint64, status fuse.Status, size int) []byte {
	return bytesOf(&fuse.OutHeader{Length: uint32(headerSize + size), Status: -int32(status), Unique: unique})
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}
