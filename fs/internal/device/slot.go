package device

import (
	"encoding/binary"
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// MaxWrite is the most data in one request or reply.
const MaxWrite = 512 << 10

// A slot is its state, a short reply, and the request. Slot 0 keeps INIT for good.
const (
	replyAt   = 64
	requestAt = 1024
	slotSize  = MaxWrite + 64<<10
	maxSlots  = 4096
	// The first slots have all their pages from the start. The kernel gives up on a request
	// that it has to fault a page in for while the daemon is being killed.
	residentSlots = 8
)

// The states of a slot that holds a request.
const (
	arriving = iota // the kernel may not have finished copying it
	received
	answered // the reply is in the slot, and may or may not have been sent
)

type slot struct {
	number int
	memory []byte
}

func mapSlot(memory, number int) (*slot, error) {
	flags := unix.MAP_SHARED
	if number > 0 && number <= residentSlots {
		flags |= unix.MAP_POPULATE
	}
	mapped, err := unix.Mmap(memory, int64(number)*slotSize, slotSize, unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		return nil, err
	}
	s := &slot{number, mapped}
	s.state().Add(0) // Touches the page that most requests fit in.
	return s, nil
}

func (s *slot) word(at int) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&s.memory[at])) }

func (s *slot) state() *atomic.Uint32 { return s.word(0) }

func (s *slot) header() *fuse.InHeader { return (*fuse.InHeader)(unsafe.Pointer(&s.memory[requestAt])) }

func (s *slot) request() []byte {
	return s.memory[requestAt:min(slotSize, requestAt+int(s.header().Length))]
}

func (s *slot) replyRoom() []byte { return s.memory[replyAt:requestAt] }

func (s *slot) reply() []byte {
	room := s.replyRoom()
	return room[:min(len(room), int(binary.NativeEndian.Uint32(room)))]
}

// fitsPage reports whether the kernel copied the request in one piece.
func (s *slot) fitsPage() bool { return requestAt+int(s.header().Length) <= os.Getpagesize() }

// clear empties the slot. A request's first field is its length, and zero means none.
func (s *slot) clear() {
	s.word(requestAt).Store(0)
	s.state().Store(arriving)
}

// occupied reads a slot's request length without mapping it.
func occupied(memory, number int) bool {
	var length [4]byte
	n, _ := unix.Pread(memory, length[:], int64(number)*slotSize+requestAt)
	return n == len(length) && length != [4]byte{}
}
