package ledger

import (
	"context"
	"time"

	"stagefs/cache/internal/wire"
	"stagefs/internal/rpc"
)

// maxBacklog is how many changes may wait for a client that has stopped reading. Past it the
// connection is ended, and the client lists its directories again when it comes back.
const maxBacklog = 200_000

// session is one connection.
type session struct {
	ledger  *Ledger
	conn    *rpc.Conn
	wakeup  chan struct{} // there is something to send
	done    chan struct{}
	account *account // nil until the client has said hello

	heard   time.Time
	holds   map[*entry]struct{}
	watched map[string]struct{} // directories
	outbox  wire.Frame
	taken   chan struct{} // if not nil, it is closed when the outbox is next emptied
	ended   bool
}

func newSession(l *Ledger, conn *rpc.Conn) *session {
	return &session{
		ledger: l, conn: conn, wakeup: make(chan struct{}, 1), done: make(chan struct{}),
		holds: map[*entry]struct{}{}, watched: map[string]struct{}{},
	}
}

// Handlers serve a client on a connection, if one turns out to be there. It must be of the ledger's
// own user: it writes into the cache directory, and the ledger takes its word.
func (l *Ledger) Handlers(conn *rpc.Conn) []rpc.Handler {
	s := newSession(l, conn)
	begun := false
	return []rpc.Handler{
		wire.SayHello.Handle(func(hello wire.Hello) { begun = s.open(hello) }),
		wire.SendRequest.Handle(func(request wire.Request) {
			if !begun {
				return
			}
			s.apply(&request.Report)
			for _, call := range request.Calls {
				go s.answer(call)
			}
		}),
	}
}

// open begins the session once the index has been read, or else hangs up. It takes the lock itself.
func (s *session) open(hello wire.Hello) bool {
	l := s.ledger
	context.AfterFunc(s.conn.Context(), func() {
		l.lock()
		defer l.unlock()
		s.end()
	})
	go s.sendFrames()
	select {
	case <-l.loaded:
	case <-s.done:
	}
	if !s.begin(hello) {
		s.conn.Close()
		return false
	}
	return true
}

// begin takes the lock itself. It fails if the ledger is closing.
func (s *session) begin(hello wire.Hello) bool {
	l := s.ledger
	hasDirectory := mountIsLive(&l.dir, hello.Mount)
	l.lock()
	defer l.unlock()
	if l.isClosing() || s.ended {
		return false
	}
	s.account = l.accounts.join(hello.Mount, hasDirectory)
	s.heard = time.Now()
	l.sessions[s] = struct{}{}
	s.wake()
	return true
}

// end gives up the session's holds and fills. Its account stays for a restarted client.
func (s *session) end() {
	if s.ended {
		return
	}
	l := s.ledger
	s.ended = true
	close(s.done)
	go s.conn.Close()
	for key, f := range l.fills {
		if f.owner == s {
			f.mayHaveWritten = true
			l.interruptedFills = true
			l.endFillLocked(key, f)
		}
	}
	for e := range s.holds {
		l.releaseLocked(e)
	}
	clear(s.holds)
	delete(l.sessions, s)
	if s.account != nil {
		s.account.leave()
	}
}

// sendFrames runs without the lock. A client that does not read holds up only this goroutine.
func (s *session) sendFrames() {
	l := s.ledger
	heartbeat := time.NewTicker(wire.Heartbeat)
	defer heartbeat.Stop()
	for {
		l.lock()
		frame := s.outbox
		s.outbox = wire.Frame{}
		frame.State = l.stateLocked()
		begun := s.account != nil
		if s.taken != nil {
			close(s.taken)
			s.taken = nil
		}
		l.unlock()
		// The first frame that is not Loading tells the client that the session has begun.
		if begun || frame.State.Loading {
			if err := wire.SendFrame.Push(s.conn, frame); err != nil {
				l.lock()
				s.end()
				l.unlock()
			}
		}
		select {
		case <-s.done:
			return
		case <-s.wakeup:
		case <-heartbeat.C:
		}
	}
}

func (s *session) wake() {
	select {
	case s.wakeup <- struct{}{}:
	default:
	}
}

// flush waits, without the lock, until the outbox is on its way. It reports whether the session lives.
func (s *session) flush() bool {
	if s.taken == nil {
		s.taken = make(chan struct{})
	}
	taken := s.taken
	s.wake()
	s.ledger.unlock()
	select {
	case <-taken:
	case <-s.done:
	}
	s.ledger.lock()
	return !s.ended
}

func (s *session) reply(reply wire.Reply) {
	s.outbox.Replies = append(s.outbox.Replies, reply)
	s.wake()
}

func (s *session) tell(change wire.Change) {
	switch backlog := len(s.outbox.Changes); {
	case backlog < maxBacklog:
		s.outbox.Changes = append(s.outbox.Changes, change)
		s.wake()
	case backlog == maxBacklog:
		s.outbox.Changes = append(s.outbox.Changes, change)
		go s.conn.Close()
	}
}

// stalled reports whether the client has missed its heartbeats, as a suspended job does.
func (s *session) stalled() bool { return time.Since(s.heard) > wire.Silence }
