package device

import (
	"bytes"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	opLookup      = 1
	opForget      = 2
	opReadlink    = 5
	opUnlink      = 10
	opRmdir       = 11
	opRename      = 12
	opOpen        = 14
	opRead        = 15
	opWrite       = 16
	opRelease     = 18
	opGetxattr    = 22
	opListxattr   = 23
	opFlush       = 25
	opInit        = 26
	opReaddir     = 28
	opSetlk       = 32
	opSetlkw      = 33
	opInterrupt   = 36
	opIoctl       = 39
	opNotifyReply = 41
	opBatchForget = 42
	opReaddirPlus = 44
	opRename2     = 45

	headerSize = int(unsafe.Sizeof(fuse.OutHeader{}))
)

// RootAlias stands for the root in requests for the one name that go-fuse keeps to itself.
const RootAlias = 1 << 62

var longReplies = sync.Pool{New: func() any { return new([MaxWrite + 4096]byte) }}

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

func (d *Device) answer(fd int, s *slot) {
	defer d.dieOfPanic(s)
	header, request, room := s.header(), s.request(), s.replyRoom()
	long := false
	withdrawMemo := func() {}
	switch header.Opcode {
	case opForget, opBatchForget:
		// Forgetting twice would lose a node that is in use; not at all only keeps one.
		request = bytes.Clone(request)
		s.clear()
	case opRead, opReaddir, opReaddirPlus, opReadlink, opGetxattr, opListxattr, opIoctl:
		buffer := longReplies.Get().(*[MaxWrite + 4096]byte)
		defer longReplies.Put(buffer)
		room, long = buffer[:], true
	case opUnlink, opRmdir, opRename, opRename2:
		withdrawMemo = d.memos.offer(s)
	}
	if header.NodeId == fuse.FUSE_ROOT_ID && bytes.Contains(request, []byte(".go-fuse-epoll-hack\x00")) {
		header.NodeId = RootAlias
	}
	n, status := d.server.HandleRequest([][]byte{request}, [][]byte{room})
	withdrawMemo()
	stopIfFailing()
	if !status.Ok() {
		n = copy(room, outHeader(header.Unique, status, 0))
	}
	if n > 0 {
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

// dieOfPanic is deferred by whoever answers a request. The request may be half done and would panic
// again, so it is marked for the next server, which fails it, and this process ends.
func (d *Device) dieOfPanic(s *slot) {
	cause := recover()
	if cause == nil {
		return
	}
	failing.Store(true)
	s.state().Store(panicked)
	d.options.PanicHandler(cause)
	os.Exit(exitPanicked)
}

// failing is set while a panic is being reported.
var failing atomic.Bool

// stopIfFailing comes before a reply. One that is made after a panic may rest on half-changed
// state, so its request is left for the next server.
func stopIfFailing() {
	if failing.Load() {
		select {}
	}
}

// exitPanicked is the status with which Go's runtime ends a process that has panicked.
const exitPanicked = 2

// outHeader starts a reply, or with a unique of zero a notification, of size more bytes.
func outHeader(unique uint64, status fuse.Status, size int) []byte {
	return bytesOf(&fuse.OutHeader{Length: uint32(headerSize + size), Status: -int32(status), Unique: unique})
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}
