package link

import (
	"bufio"
	"context"
	"encoding/gob"
	"net"
	"time"

	"stagefs/cache/internal/wire"
	"stagefs/internal/base/await"
)

// The pause before dialling again doubles from the first to the second while no session comes of it.
const (
	leastPause = 5 * time.Millisecond
	mostPause  = 500 * time.Millisecond
)

// connection is one session with one ledger. Link.mu guards its state.
type connection struct {
	conn net.Conn
	done chan struct{}

	heard   time.Time
	unsent  []wire.Call
	pending map[uint64]*pendingCall
}

func (l *Link) keepConnected(ctx context.Context) {
	defer close(l.stopped)
	for pause := leastPause; ctx.Err() == nil; pause = min(2*pause, mostPause) {
		conn, err := l.options.Dial(ctx)
		if err != nil && !isClosed(l.ready) { // There is no ledger, so the first calls need not wait for one.
			l.setSession(nil, time.Now())
		}
		if err == nil {
			hadSession := l.converse(ctx, conn)
			if hadSession {
				pause = leastPause
			}
		}
		await.Closed(pause, ctx.Done())
	}
}

func isClosed(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}

// converse reads one connection to its end, and reports whether it led to a session.
func (l *Link) converse(ctx context.Context, conn net.Conn) (begun bool) {
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	encoder, decoder := gob.NewEncoder(conn), gob.NewDecoder(bufio.NewReader(conn))
	if err := encoder.Encode(wire.Hello{Mount: l.options.Mount}); err != nil {
		return false
	}
	frame, err := l.awaitGreeting(decoder)
	if err != nil {
		return false
	}
	l.options.Client.Connected(frame.State)
	c := &connection{conn: conn, done: make(chan struct{}), pending: map[uint64]*pendingCall{}}
	l.receive(c, frame)
	// Declaring a million entries takes the ledger a while. Calls would queue behind that, so the
	// session is not offered to them until it is done.
	l.mu.Lock()
	declared := l.enqueueLocked(c, &wire.Call{Op: wire.OpSync}).done
	l.mu.Unlock()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		l.sendRequests(c, encoder)
	}()
	for {
		var frame wire.Frame
		if err := decoder.Decode(&frame); err != nil {
			break
		}
		l.receive(c, &frame)
		if !begun && isClosed(declared) {
			begun = true
			l.setSession(c, time.Time{})
		}
	}
	if begun {
		l.setSession(nil, time.Now().Add(handoverWait))
	}
	l.endCalls(c)
	_ = conn.Close()
	<-sent
	return begun
}

// awaitGreeting returns the first frame of a ledger that has read its index.
func (l *Link) awaitGreeting(decoder *gob.Decoder) (*wire.Frame, error) {
	start := time.Now()
	for {
		var frame wire.Frame
		err := decoder.Decode(&frame)
		if err != nil || !frame.State.Loading {
			return &frame, err
		}
		if !isClosed(l.ready) {
			l.setSession(nil, start.Add(loadingWait))
		}
	}
}

func (l *Link) receive(c *connection, frame *wire.Frame) {
	l.mu.Lock()
	c.heard = time.Now()
	l.state = frame.State
	l.mu.Unlock()
	if len(frame.Changes) > 0 {
		l.options.Client.Apply(frame.Changes)
	}
	if len(frame.Touches) > 0 {
		l.options.Client.Touch(frame.Touches)
	}
	for _, reply := range frame.Replies {
		wanted := l.deliver(c, reply)
		if !wanted {
			l.options.Client.Unwanted(reply)
		}
	}
}

// sendRequests is the only writer, so a ledger that does not read holds up nobody else.
func (l *Link) sendRequests(c *connection, encoder *gob.Encoder) {
	timer := time.NewTimer(wire.Heartbeat)
	defer timer.Stop()
	for {
		// The calls are taken first, so that the report has all that happened before them.
		l.mu.Lock()
		request := wire.Request{Calls: c.unsent}
		c.unsent = nil
		l.mu.Unlock()
		request.Report = l.options.Client.Report()
		if err := encoder.Encode(&request); err != nil {
			_ = c.conn.Close()
			return
		}
		timer.Reset(wire.Heartbeat)
		if !l.awaitNews(c, timer) {
			return
		}
	}
}

// awaitNews returns when the next request is due, or with false at the connection's end.
func (l *Link) awaitNews(c *connection, timer *time.Timer) bool {
	for lazy := l.lazy; ; {
		select {
		case <-c.done:
			return false
		case <-l.urgent:
			return true
		case <-timer.C:
			return true
		case <-lazy:
			lazy = nil
			timer.Reset(batchDelay)
		}
	}
}
