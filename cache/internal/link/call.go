package link

import (
	"errors"
	"time"

	"stagefs/cache/internal/wire"
)

var errDisconnected = errors.New("the connection has ended")

// Limits are a call's deadlines.
type Limits struct {
	// Answer is how long a ledger that is running may take.
	Answer time.Duration
	// Patience is how much longer than usual a ledger may be absent or silent. It counts from the
	// start of the absence, so that many patient calls still cost one wait.
	Patience time.Duration
}

// pendingCall is guarded by Link.mu until done is closed.
type pendingCall struct {
	reply     wire.Reply
	done      chan struct{}
	abandoned bool
	holdsGate bool // it is an abandoned reservation, and counts as overdue in Link.reserves
}

// Call asks the ledger, and asks the next one again if this one ends meanwhile.
func (l *Link) Call(call wire.Call, limits Limits) (wire.Reply, error) {
	for {
		c := l.awaitSession(limits.Patience)
		if c == nil {
			return wire.Reply{}, ErrNoAnswer
		}
		reply, err := l.callOn(c, call, limits)
		if !errors.Is(err, errDisconnected) {
			return reply, err
		}
	}
}

func (l *Link) callOn(c *connection, call wire.Call, limits Limits) (wire.Reply, error) {
	// A ledger whose disk hangs still sends heartbeats, but answers no reservation.
	gated := call.Op == wire.OpReserve
	if gated {
		limits.Answer = l.reserves.Remaining(limits.Answer)
	}
	start := time.Now()
	remainingLocked := func() time.Duration {
		return min(limits.Answer-time.Since(start), wire.Silence+limits.Patience-time.Since(c.heard))
	}

	l.mu.Lock()
	remaining := remainingLocked()
	if remaining <= 0 {
		l.mu.Unlock()
		return wire.Reply{}, ErrNoAnswer
	}
	pending := l.enqueueLocked(c, &call)
	l.mu.Unlock()
	l.Flush()

	timer := time.NewTimer(remaining)
	defer timer.Stop()
	for {
		select {
		case <-pending.done:
			return pending.reply, nil
		case <-c.done:
			return wire.Reply{}, errDisconnected
		case <-timer.C:
		}
		l.mu.Lock()
		remaining = remainingLocked()
		giveUp := remaining <= 0 && c.pending[call.Seq] != nil && l.current == c
		pending.abandoned = giveUp
		pending.holdsGate = giveUp && gated
		if pending.holdsGate {
			l.reserves.Overdue(start)
		}
		l.mu.Unlock()
		if giveUp {
			return wire.Reply{}, ErrNoAnswer
		}
		timer.Reset(max(remaining, time.Millisecond))
	}
}

// enqueueLocked numbers a call and puts it in line to be sent.
func (l *Link) enqueueLocked(c *connection, call *wire.Call) *pendingCall {
	l.lastSeq++
	call.Seq = l.lastSeq
	pending := &pendingCall{done: make(chan struct{})}
	c.pending[call.Seq] = pending
	c.unsent = append(c.unsent, *call)
	return pending
}

// deliver gives a reply, or one part of it, to its call. It reports whether the caller is still waiting.
func (l *Link) deliver(c *connection, reply wire.Reply) (wanted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	pending := c.pending[reply.Seq]
	if pending == nil {
		return false
	}
	if len(pending.reply.Copies) > 0 {
		reply.Copies = append(pending.reply.Copies, reply.Copies...)
	}
	pending.reply = reply
	if reply.More {
		return true
	}
	delete(c.pending, reply.Seq)
	close(pending.done)
	if pending.holdsGate {
		l.reserves.Returned()
	}
	return !pending.abandoned
}

func (l *Link) endCalls(c *connection) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, pending := range c.pending {
		if pending.holdsGate {
			l.reserves.Returned()
		}
	}
	close(c.done)
}
