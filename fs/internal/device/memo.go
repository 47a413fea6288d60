package device

import (
	"bytes"
	"sync"
)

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
