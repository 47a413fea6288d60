package rpc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// outgoing is what remains to be written of a frame.
type outgoing struct {
	mu    sync.Mutex
	bytes []byte
	fds   []int // nil once the first byte is written
	err   error
}

// write writes what the socket has room for, and reports whether nothing remains to be tried.
func (o *outgoing) write(socket uintptr) (done bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.bytes) > 0 && o.err == nil {
		var rights []byte
		if len(o.fds) > 0 {
			rights = unix.UnixRights(o.fds...)
		}
		n, err := unix.SendmsgN(int(socket), o.bytes, rights, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
		switch {
		case err == nil:
			o.bytes = o.bytes[n:]
			o.fds = nil
		case errors.Is(err, unix.EAGAIN):
			return false
		case errors.Is(err, unix.ETOOMANYREFS):
			o.bytes[atDescriptors] = noDescriptors
			o.fds = nil
		case !errors.Is(err, unix.EINTR):
			o.err = err
		}
	}
	return true
}

// withdraw lets the frame go on without descriptors that it has not sent yet. Their owner is about
// to close them, and their numbers may then mean other files.
func (o *outgoing) withdraw() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.fds) > 0 {
		o.bytes[atDescriptors] = descriptorsWithdrawn
		o.fds = nil
	}
}

// send returns when a frame is in the socket, when ctx ends, or after limit unless that is zero. A
// frame that has been encoded is part of the gob stream, so it is finished in the background.
func (c *Conn) send(ctx context.Context, limit time.Duration, h header, body any, descriptors *Descriptors) error {
	defer runtime.KeepAlive(descriptors)
	if limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	if err := waitFor(ctx, c.turn); err != nil {
		return err
	}
	frame := &outgoing{}
	frame.bytes, frame.err = c.encoder.encode(h, body)
	if frame.err == nil && descriptors != nil && len(descriptors.fds) > 0 {
		frame.bytes[atDescriptors] = descriptorsAttached
		frame.fds = descriptors.fds
	}
	done := frame.err != nil
	if !done {
		_ = c.raw.Control(func(socket uintptr) { done = frame.write(socket) })
	}
	if done {
		return c.endTurn(frame.err)
	}

	var failure error
	written := make(chan struct{})
	go func() {
		defer close(written)
		failure = c.endTurn(c.finish(frame))
	}()
	if err := waitFor(ctx, written); err != nil {
		frame.withdraw()
		return err
	}
	return failure
}

// waitFor prefers an event that has come to a context that has ended.
func waitFor(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	default:
	}
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return causeOf(ctx)
	}
}

// finish writes the rest of a frame, for as long as the connection lasts.
func (c *Conn) finish(frame *outgoing) error {
	if err := c.raw.Write(frame.write); err != nil {
		return err
	}
	return frame.err
}

// endTurn lets the next sender go ahead. A failure leaves a gap in the stream, so it ends the connection.
func (c *Conn) endTurn(failure error) error {
	if failure != nil {
		c.Drain()
		failure = fmt.Errorf("%w: %w", ErrClosed, failure)
	}
	c.turn <- struct{}{}
	return failure
}

// causeOf gives one error for every deadline.
func causeOf(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return os.ErrDeadlineExceeded
	}
	return ctx.Err()
}
