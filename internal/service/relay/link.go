package relay

import (
	"bufio"
	"encoding/gob"
	"net"
	"slices"
	"sync"
	"time"

	"stagefs/fs"
	"stagefs/internal/base/await"
	"stagefs/internal/service/control"
)

// frame is one message in either direction. It has an Ack, or else a Number and one other field.
// Fields may be added: gob passes over those that a reader does not know.
type frame struct {
	Ack    uint64 // the Number of a frame that has been acted on
	Number uint64

	Notice  *fs.Notice
	State   *state  // from a member, first of all and then each second
	Roster  *roster // from the hub
	Goodbye bool    // from a member whose mount has ended

	via chan struct{} // link.wake of the connection that it arrived on; not sent
}

// state is what a member says of itself.
type state struct {
	Origin string // empty for a scratch mount
	Missed bool   // it may have missed notices, and wants those that the hub has seen
	Report control.Report
}

// roster is what a member needs to know of the others.
type roster struct {
	Origins []string // those that overlap its own
	Alone   bool     // the cache has no other mount
}

// receipt is a sender's means to wait for a frame to be acted on. The zero value waits for nothing.
type receipt struct {
	done     <-chan struct{}
	deadline time.Time
}

func (r receipt) wait() {
	if r.done != nil {
		await.Closed(time.Until(r.deadline), r.done)
	}
}

// unanswered is a frame that has been sent and has no Ack yet.
type unanswered struct {
	frame
	sent time.Time
	done chan struct{}
}

// link is one end of a connection between a member and the hub. Sending never blocks. A member's
// link lasts through many connections.
type link struct {
	patience time.Duration

	mu         sync.Mutex
	wake       chan struct{} // rouses the writer; nil while there is no connection
	outgoing   []frame
	lastNumber uint64
	unanswered []*unanswered // oldest first
	backlog    backlog       // the notices that were held back while the peer was behind
	heldBack   *frame        // the newest frame of another kind that was held back
	lastHeard  time.Time     // the sending time of the frame that was last acknowledged
}

func newLink(patience time.Duration) *link {
	return &link{patience: patience, backlog: backlog{}, lastHeard: time.Now()}
}

// post sends a frame, or holds it back if the peer is behind.
func (l *link) post(f frame) receipt {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !l.isBehindLocked():
		return l.sendLocked(f)
	case f.Notice != nil:
		l.backlog.add(*f.Notice)
	default:
		l.heldBack = &f
	}
	return receipt{}
}

// isBehindLocked is true for a peer that is absent, or that has let a frame wait too long.
func (l *link) isBehindLocked() bool {
	if l.wake == nil {
		return true
	}
	return len(l.unanswered) > 0 && time.Since(l.unanswered[0].sent) > l.patience
}

// sendLocked counts the sender's patience from the oldest unanswered frame, so that all who
// wait for a peer that has stopped give up together.
func (l *link) sendLocked(f frame) receipt {
	l.lastNumber++
	f.Number = l.lastNumber
	waiting := &unanswered{frame: f, sent: time.Now(), done: make(chan struct{})}
	l.unanswered = append(l.unanswered, waiting)
	l.writeLocked(f)
	return receipt{done: waiting.done, deadline: l.unanswered[0].sent.Add(l.patience)}
}

func (l *link) writeLocked(f frame) {
	l.outgoing = append(l.outgoing, f)
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// catchUpLocked sends what was held back.
func (l *link) catchUpLocked() {
	if l.heldBack != nil {
		l.sendLocked(*l.heldBack)
		l.heldBack = nil
	}
	for notice := range l.backlog {
		l.sendLocked(frame{Notice: &notice})
	}
	clear(l.backlog)
}

// acknowledge tells the peer that a frame of its own has been acted on.
func (l *link) acknowledge(f frame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wake == f.via { // On a later connection its number would mean another frame.
		l.writeLocked(frame{Ack: f.Number})
	}
}

func (l *link) takeAck(number uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := slices.IndexFunc(l.unanswered, func(u *unanswered) bool { return u.Number == number })
	if at < 0 {
		return
	}
	l.lastHeard = l.unanswered[at].sent
	close(l.unanswered[at].done)
	l.unanswered = slices.Delete(l.unanswered, at, at+1)
	if !l.isBehindLocked() {
		l.catchUpLocked()
	}
}

// heardAt is the last time at which the peer is known to have been answering.
func (l *link) heardAt() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastHeard
}

// connect begins to write to a socket: the opening frame if there is one, and then all that was
// held back. It must be followed by read.
func (l *link) connect(socket net.Conn, opening *frame) (opened receipt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wake = make(chan struct{}, 1)
	go l.write(socket, l.wake)
	if opening != nil {
		l.heldBack = nil
		opened = l.sendLocked(*opening)
	}
	l.catchUpLocked()
	return opened
}

func (l *link) write(socket net.Conn, wake chan struct{}) {
	buffer := bufio.NewWriter(socket)
	encoder := gob.NewEncoder(buffer)
	for range wake {
		for _, f := range l.takeOutgoing(wake) {
			_ = encoder.Encode(f) // The buffer keeps the error.
		}
		if buffer.Flush() != nil {
			return
		}
	}
}

// takeOutgoing gives nothing to the writer of an earlier connection.
func (l *link) takeOutgoing(wake chan struct{}) []frame {
	l.mu.Lock()
	defer l.mu.Unlock()
	if wake != l.wake {
		return nil
	}
	frames := l.outgoing
	l.outgoing = nil
	return frames
}

// read passes the peer's frames to act, which must see that each is acknowledged. When the
// connection ends, the notices that were not answered go back into the backlog.
func (l *link) read(socket net.Conn, act func(frame)) {
	defer l.disconnect()
	defer socket.Close()
	l.mu.Lock()
	via := l.wake
	l.mu.Unlock()
	decoder := gob.NewDecoder(socket)
	for {
		f := frame{via: via}
		if decoder.Decode(&f) != nil {
			return
		}
		if f.Ack != 0 {
			l.takeAck(f.Ack)
		} else {
			act(f)
		}
	}
}

func (l *link) disconnect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, waiting := range l.unanswered {
		if waiting.Notice != nil {
			l.backlog.add(*waiting.Notice)
		}
		close(waiting.done)
	}
	close(l.wake)
	l.wake = nil
	l.outgoing = nil
	l.unanswered = nil
}
