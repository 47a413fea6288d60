package link

import (
	"context"
	"sync"
	"time"

	"stagefs/cache/internal/wire"
	"stagefs/internal/rpc"
	"stagefs/internal/sys/await"
)

// connection is one session with one ledger. Link.mu guards its state.
type connection struct {
	conn *rpc.Conn
	done chan struct{}

	heard   time.Time
	unsent  []wire.Call
	pending map[uint64]*pendingCall
}

func (l *Link) keepConnected(ctx context.Context) {
	defer close(l.stopped)
	rpc.Redial(ctx, l.options.Dial, l.converse, func(error) {
		if !await.Happened(l.ready) { // There is no ledger, so the first calls need not wait for one.
			l.setSession(nil, time.Now())
		}
	})
}

// converse reads one connection to its end.
func (l *Link) converse(conn *rpc.Conn) {
	if wire.SayHello.Push(conn, wire.Hello{Mount: l.options.Mount}) != nil {
		return
	}
	c := &connection{conn: conn, done: make(chan struct{}), pending: map[uint64]*pendingCall{}}
	start := time.Now()
	var sending sync.WaitGroup
	var declared <-chan struct{} // nil until the ledger has read its index
	begun := false
	conn.Serve(wire.SendFrame.Handle(func(frame wire.Frame) {
		switch {
		case declared != nil:
			l.receive(c, &frame)
		case !frame.State.Loading:
			declared = l.declare(c, &frame)
			sending.Go(func() { l.sendRequests(c) })
		case !await.Happened(l.ready):
			l.setSession(nil, start.Add(loadingWait))
		}
		if !begun && await.Happened(declared) {
			begun = true
			l.setSession(c, time.Time{})
		}
	}))
	if begun {
		l.setSession(nil, time.Now().Add(handoverWait))
	}
	l.endCalls(c)
	sending.Wait()
}

// declare has the client say again all that it holds. A million entries take the ledger a while.
// Calls would queue behind that, so the session is not offered to them until done is closed.
func (l *Link) declare(c *connection, first *wire.Frame) (done <-chan struct{}) {
	l.options.Client.Connected(first.State)
	l.receive(c, first)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.enqueueLocked(c, &wire.Call{Op: wire.OpSync}).done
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
func (l *Link) sendRequests(c *connection) {
	timer := time.NewTimer(wire.Heartbeat)
	defer timer.Stop()
	for {
		// The calls are taken first, so that the report has all that happened before them.
		l.mu.Lock()
		request := wire.Request{Calls: c.unsent}
		c.unsent = nil
		l.mu.Unlock()
		request.Report = l.options.Client.Report()
		if wire.SendRequest.Push(c.conn, request) != nil {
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
