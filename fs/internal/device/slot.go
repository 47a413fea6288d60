package device

import (
	"bytes"
	"encoding/binary"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/descriptor"
)

// MaxWrite is the most data in one request or reply.
const MaxWrite = 512 << 10

// A slot is its state, a memo, a short reply, and the request. Slot 0 keeps INIT for good.
const (
	memoAt    = 8
	replyAt   = 64
	requestAt = 1024
	slotSize  = MaxWrite + 64<<10
	maxSlots  = 4096
	// Requests arrive in the first slots only, whose pages are all present. The kernel gives up on
	// a request that it has to fault a page in for while the server is being killed.
	residentSlots = 4
	// Up to this number, a slot that is not in use stays mapped.
	mappedSlots = 64
)

// The states of a slot that holds a request.
const (
	arriving = iota // the kernel may not have finished copying it
	received
	answered // the reply is in the slot, and may or may not have been sent
	panicked // its handler has panicked
)

type slot struct {
	number int
	memory []byte
}

// sizeMemory makes the request memory as large as `ulimit -f` allows, and returns how many slots it has.
func sizeMemory(memory int) (slots int, err error) {
	var st unix.Stat_t
	if err := unix.Fstat(memory, &st); err != nil || st.Size > 0 {
		return int(st.Size / slotSize), err
	}
	slots = int(min(maxSlots, descriptor.MaxFileSize()/slotSize))
	return slots, unix.Ftruncate(memory, int64(slots)*slotSize)
}

func (d *Device) mapSlot(number int) (*slot, error) {
	s, flags := &slot{number: number}, unix.MAP_SHARED
	memory, offset := d.memory, int64(number)*slotSize
	if number >= d.sharedSlots { // Its request is served all the same, but would not outlive this process.
		memory, offset = -1, 0
		flags |= unix.MAP_ANONYMOUS
	}
	if s.resident() {
		flags |= unix.MAP_POPULATE
	}
	var err error
	if s.memory, err = unix.Mmap(memory, offset, slotSize, unix.PROT_READ|unix.PROT_WRITE, flags); err != nil {
		return nil, err
	}
	if s.resident() {
		// Reclaim and NUMA balancing both unmap pages. Either call may be refused.
		_ = unix.Mlock(s.memory)
		_, _, _ = unix.Syscall6(unix.SYS_MBIND, uintptr(unsafe.Pointer(&s.memory[0])), slotSize, unix.MPOL_PREFERRED, 0, 0, 0)
	}
	return s, nil
}

func (s *slot) resident() bool { return s.number > 0 && s.number <= residentSlots }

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
	s.word(memoAt).Store(0)
	s.state().Store(arriving)
}

// moveTo moves the request to an empty slot. For a moment both have it, whole.
func (s *slot) moveTo(empty *slot) {
	const lengthSize = 4
	copy(empty.memory, s.memory[:requestAt])
	copy(empty.memory[requestAt+lengthSize:], s.request()[lengthSize:])
	empty.word(requestAt).Store(s.header().Length)
	s.clear()
}

// peek reads the header of a slot's request without mapping the slot.
func peek(memory, number int) (header fuse.InHeader) {
	_, _ = unix.Pread(memory, bytesOf(&header), int64(number)*slotSize+requestAt)
	return header
}

// maxMemo is the room in a slot after the memo's length.
const maxMemo = replyAt - memoAt - 4

// memos finds the slots of the requests in hand that may keep a memo.
type memos struct {
	mu    sync.Mutex
	slots map[uint64]*slot
}

// offer lets a slot's request keep a memo until withdraw.
func (m *memos) offer(s *slot) (withdraw func()) {
	request := s.header().Unique
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.slots == nil {
		m.slots = map[uint64]*slot{}
	}
	m.slots[request] = s
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.slots, request)
	}
}

// with runs use with a request's slot, unless its handler has returned. An abandoned call on the
// origin may still have the Memo when the slot holds another request.
func (m *memos) with(request uint64, use func(*slot)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.slots[request]; s != nil {
		use(s)
	}
}

// Memo is a few bytes that stay with an UNLINK, RMDIR or RENAME for as long as it is unanswered.
// A server that repeats the request finds there what the last one had stored.
type Memo struct {
	all     *memos
	request uint64
}

// Memo returns the memo of a request that is being answered.
func (d *Device) Memo(unique uint64) Memo { return Memo{&d.memos, unique} }

// Load returns what was stored last, or nothing.
func (m Memo) Load() (note []byte) {
	m.all.with(m.request, func(s *slot) { note = bytes.Clone(s.memoRoom()[:s.word(memoAt).Load()]) })
	return note
}

// Store replaces the memo. If the server is killed meanwhile, the memo is empty.
func (m Memo) Store(note []byte) {
	m.all.with(m.request, func(s *slot) {
		s.word(memoAt).Store(0)
		s.word(memoAt).Store(uint32(copy(s.memoRoom(), note)))
	})
}

func (s *slot) memoRoom() []byte { return s.memory[replyAt-maxMemo : replyAt] }
