package relay

import (
	"slices"
	"sync"
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/await"
)

// receipt is a sender's means to wait for a call to be acted on. The zero value waits for nothing.
type receipt struct {
	done     <-chan struct{}
	deadline time.Time
}

func (r receipt) wait() {
	if r.done != nil {
		await.Closed(time.Until(r.deadline), r.done)
	}
}

// call is one call, from the time that it is posted until it is answered.
type call struct {
	begin  func(*rpc.Conn) *rpc.Pending[rpc.Empty]
	notice *control.Notice // what goes into the backlog if the connection ends first
	posted time.Time
	done   chan struct{}
}

func newCall[Request any](method rpc.Method[Request, rpc.Empty], request Request) *call {
	return &call{begin: func(conn *rpc.Conn) *rpc.Pending[rpc.Empty] { return method.Begin(conn.Context(), conn, request) }}
}

// link makes the calls of one end, in order and without ever blocking its user. A peer that is
// absent, or has let a call wait too long, is behind. The ways to post differ in what they do then.
// A member's link lasts through many connections.
type link struct {
	patience time.Duration

	mu         sync.Mutex
	conn       *rpc.Conn // nil while there is no connection
	unsent     []*call
	writing    bool    // a goroutine is sending those
	unanswered []*call // oldest first
	backlog    backlog
	heldBack   *call
	lastHeard  time.Time // when the call that was last answered was posted
}

func newLink(patience time.Duration) *link {
	return &link{patience: patience, backlog: backlog{}, lastHeard: time.Now()}
}

// postNotice puts a notice for a peer that is behind into the backlog.
func (l *link) postNotice(notice control.Notice) receipt {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isBehindLocked() {
		l.backlog.add(notice)
		return receipt{}
	}
	return l.sendNoticeLocked(notice)
}

// postLatest keeps only the newest such call for a peer that is behind.
func (l *link) postLatest(c *call) receipt {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isBehindLocked() {
		l.heldBack = c
		return receipt{}
	}
	return l.sendLocked(c)
}

// offer leaves out a call for a peer that is behind, and reports whether it was sent.
func (l *link) offer(c *call) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isBehindLocked() {
		return false
	}
	l.sendLocked(c)
	return true
}

// retract sends even to a peer that is behind. It is for a call that undoes an offer on this
// connection, so there are no more of them than there were offers.
func (l *link) retract(c *call) receipt {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn == nil {
		return receipt{}
	}
	return l.sendLocked(c)
}

func (l *link) isBehindLocked() bool {
	return l.conn == nil || len(l.unanswered) > 0 && time.Since(l.unanswered[0].posted) > l.patience
}

func (l *link) sendNoticeLocked(notice control.Notice) receipt {
	c := newCall(tellNotice, notice)
	c.notice = &notice
	return l.sendLocked(c)
}

// sendLocked counts the sender's patience from the oldest unanswered call, so that all who
// wait for a peer that has stopped give up together.
func (l *link) sendLocked(c *call) receipt {
	c.posted = time.Now()
	c.done = make(chan struct{})
	l.unanswered = append(l.unanswered, c)
	l.unsent = append(l.unsent, c)
	if !l.writing {
		l.writing = true
		go l.write(l.conn)
	}
	return receipt{done: c.done, deadline: l.unanswered[0].posted.Add(l.patience)}
}

func (l *link) write(conn *rpc.Conn) {
	for c := l.takeUnsent(conn); c != nil; c = l.takeUnsent(conn) {
		pending := c.begin(conn)
		go func() {
			if _, err := pending.Wait(conn.Context()); err != nil {
				conn.Close() // A call that is lost must not be followed by others.
				return
			}
			l.takeAnswer(c)
		}()
	}
}

// takeUnsent gives nothing to the writer of an earlier connection.
func (l *link) takeUnsent(conn *rpc.Conn) *call {
	l.mu.Lock()
	defer l.mu.Unlock()
	if conn != l.conn {
		return nil
	}
	if len(l.unsent) == 0 {
		l.writing = false
		return nil
	}
	c := l.unsent[0]
	l.unsent = l.unsent[1:]
	return c
}

func (l *link) takeAnswer(c *call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := slices.Index(l.unanswered, c)
	if at < 0 {
		return
	}
	l.lastHeard = c.posted
	close(c.done)
	l.unanswered = slices.Delete(l.unanswered, at, at+1)
	if !l.isBehindLocked() {
		l.catchUpLocked()
	}
}

// catchUpLocked sends what was held back.
func (l *link) catchUpLocked() {
	if l.heldBack != nil {
		l.sendLocked(l.heldBack)
		l.heldBack = nil
	}
	for notice := range l.backlog {
		l.sendNoticeLocked(notice)
	}
	clear(l.backlog)
}

// heardAt is the last time at which the peer is known to have been answering.
func (l *link) heardAt() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastHeard
}

// connect sends the opening call if there is one, and then all that was held back. The connection
// must have its handlers already.
func (l *link) connect(conn *rpc.Conn, opening *call) (opened receipt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn = conn
	if opening != nil {
		l.heldBack = nil
		opened = l.sendLocked(opening)
	}
	l.catchUpLocked()
	return opened
}

// disconnect puts the notices that were not answered back into the backlog.
func (l *link) disconnect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.unanswered {
		if c.notice != nil {
			l.backlog.add(*c.notice)
		}
		close(c.done)
	}
	l.conn = nil
	l.writing = false
	l.unsent = nil
	l.unanswered = nil
}
