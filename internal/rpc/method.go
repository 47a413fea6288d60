package rpc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// Empty is a request or a reply that says nothing.
type Empty struct{}

// Refusal is an error that the other end answered with, as opposed to a broken connection.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Handler takes the messages of one Method or Event.
type Handler struct {
	name string
	kind kind
	take func(*Conn, header) error
}

func (c *Conn) dispatch(h header, handlers []Handler) error {
	if h.kind == kindCall && c.maxCalls > 0 && c.calls.Load() >= c.maxCalls {
		return errors.New("too many calls at a time")
	}
	for _, handler := range handlers {
		if handler.name == h.method && handler.kind == h.kind {
			return handler.take(c, h)
		}
	}
	if h.kind == kindCall {
		go newResponder[Empty](c, h).Refuse(fmt.Errorf("process %d does not take the request %q from this user", os.Getpid(), h.method))
	}
	return c.decoder.decode(nil, nil)
}

// Event names a message that has no reply.
type Event[T any] string

// Send returns when the message is in the socket, where it outlives this process. If ctx ends or
// [SendLimit] passes before that, the message may still arrive, but without its descriptors.
func (e Event[T]) Send(ctx context.Context, c *Conn, message T) error {
	return c.send(ctx, SendLimit, header{kind: kindEvent, method: string(e)}, &message, descriptorsOf(&message))
}

// Push is Send for a goroutine that nothing waits for. It waits for as long as the connection lasts.
func (e Event[T]) Push(c *Conn, message T) error {
	return c.send(c.ctx, 0, header{kind: kindEvent, method: string(e)}, &message, descriptorsOf(&message))
}

// Handle has take called with each message, in order. Nothing else is read until it returns.
func (e Event[T]) Handle(take func(T)) Handler {
	return Handler{name: string(e), kind: kindEvent, take: func(c *Conn, _ header) error {
		var message T
		err := c.decoder.decode(&message, descriptorsOf(&message))
		if err == nil {
			take(message)
		}
		return err
	}}
}

// Method names a call.
type Method[Request, Reply any] string

// Handle has each call answered on a goroutine of its own. The context ends when the caller hangs
// up. An error reaches the caller as a [Refusal]. Descriptors in the reply stay the handler's.
func (m Method[Request, Reply]) Handle(answer func(context.Context, Request) (Reply, error)) Handler {
	return m.HandleInOrder(func(request Request, r Responder[Reply]) {
		go func() {
			reply, err := answer(r.conn.ctx, request)
			if err != nil {
				r.Refuse(err)
				return
			}
			r.Reply(reply)
		}()
	})
}

// HandleInOrder has take called with each request, in order. Nothing else is read until it returns.
// It must see that the call is answered once, then or later.
func (m Method[Request, Reply]) HandleInOrder(take func(Request, Responder[Reply])) Handler {
	return Handler{name: string(m), kind: kindCall, take: func(c *Conn, h header) error {
		var request Request
		err := c.decoder.decode(&request, descriptorsOf(&request))
		if err == nil {
			take(request, newResponder[Reply](c, h))
		}
		return err
	}}
}

// Responder answers one call. Its methods return when the answer is in the socket, or after [SendLimit].
type Responder[Reply any] struct {
	conn *Conn
	call uint64
}

func newResponder[Reply any](c *Conn, h header) Responder[Reply] {
	c.calls.Add(1)
	c.answered.Add(1)
	return Responder[Reply]{c, h.call}
}

// Reply answers the call.
func (r Responder[Reply]) Reply(reply Reply) { r.send(kindReply, &reply, descriptorsOf(&reply)) }

// Refuse answers the call with an error.
func (r Responder[Reply]) Refuse(cause error) { r.send(kindRefusal, cause.Error(), nil) }

// send ends the connection if the answer cannot be sent, so that the caller does not wait for it.
func (r Responder[Reply]) send(kind kind, body any, descriptors *Descriptors) {
	defer r.conn.answered.Done()
	defer r.conn.calls.Add(-1)
	if r.conn.send(r.conn.ctx, SendLimit, header{kind: kind, call: r.call}, body, descriptors) != nil {
		r.conn.Drain()
	}
}

// Call sends a request and waits for the reply until ctx ends. Its error is a [Refusal], or wraps
// [ErrClosed], [os.ErrDeadlineExceeded] or [context.Canceled].
func (m Method[Request, Reply]) Call(ctx context.Context, c *Conn, request Request) (Reply, error) {
	return m.Begin(ctx, c, request).Wait(ctx)
}

// CallWithin is Call with a time limit.
func (m Method[Request, Reply]) CallWithin(limit time.Duration, c *Conn, request Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return m.Call(ctx, c, request)
}

// Begin returns when the request is in the socket, so later messages arrive after it.
// [Pending.Wait] must follow, and reports any failure.
func (m Method[Request, Reply]) Begin(ctx context.Context, c *Conn, request Request) *Pending[Reply] {
	c.Start()
	p := &Pending[Reply]{conn: c, answered: make(chan struct{})}
	c.mu.Lock()
	c.lastCall++
	p.call = c.lastCall
	c.pending[p.call] = p.read
	c.mu.Unlock()
	p.unsent = c.send(ctx, SendLimit, header{kind: kindCall, call: p.call, method: string(m)}, &request, descriptorsOf(&request))
	return p
}

// Pending is a call that has been sent.
type Pending[Reply any] struct {
	conn     *Conn
	call     uint64
	unsent   error
	answered chan struct{}
	reply    Reply
	err      error
}

// Wait returns the reply, or gives the call up when ctx ends.
func (p *Pending[Reply]) Wait(ctx context.Context) (Reply, error) {
	err := p.unsent
	if err == nil {
		select {
		case <-p.answered:
			return p.reply, p.err
		case <-p.conn.Done():
			err = context.Cause(p.conn.ctx)
		case <-ctx.Done():
			err = causeOf(ctx)
		}
	}
	if p.conn.takePending(p.call) == nil { // The reply has come, and may have brought descriptors.
		<-p.answered
		return p.reply, p.err
	}
	var none Reply
	return none, err
}

func (p *Pending[Reply]) read(h header) (err error) {
	defer close(p.answered)
	if h.kind == kindRefusal {
		var text string
		err = p.conn.decoder.decode(&text, nil)
		p.err = Refusal(text)
	} else {
		err = p.conn.decoder.decode(&p.reply, descriptorsOf(&p.reply))
	}
	if err != nil {
		p.err = fmt.Errorf("%w: %w", ErrClosed, err)
	}
	return err
}

func (c *Conn) takePending(call uint64) func(header) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	read := c.pending[call]
	delete(c.pending, call)
	return read
}

func (c *Conn) readReply(h header) error {
	if read := c.takePending(h.call); read != nil {
		return read(h)
	}
	return c.decoder.decode(nil, nil) // Its caller has given up.
}
