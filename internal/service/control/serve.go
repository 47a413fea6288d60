package control

import (
	"errors"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"time"
)

// Accept calls serve for each connection, on a goroutine of its own, until the listener is closed.
func Accept(listener *net.UnixListener, log *slog.Logger, serve func(*Conn)) {
	for {
		socket, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // Out of descriptors, most likely.
			time.Sleep(10 * time.Millisecond)
			continue
		}
		go func() {
			defer func() {
				if cause := recover(); cause != nil {
					log.Error("panic in a control request", "cause", cause, "stack", string(debug.Stack()))
				}
			}()
			if conn, err := NewConn(socket); err == nil {
				defer conn.Close()
				serve(conn)
			}
		}()
	}
}

// FromSameUser reports whether the other end runs as this process's user.
func (c *Conn) FromSameUser() bool { return int(c.Peer.Uid) == os.Geteuid() }

// FromOwner reports whether the other end is this process's user, or root.
func (c *Conn) FromOwner() bool { return c.Peer.Uid == 0 || c.FromSameUser() }

// requestLimit is how long a caller has to say what it wants.
const requestLimit = 10 * time.Second

// Greet sends the Hello of that version of stagefs, and reads the caller's request.
func (c *Conn) Greet(version string) (Message, error) {
	_ = c.SetDeadline(time.Now().Add(requestLimit))
	defer func() { _ = c.SetDeadline(time.Time{}) }()
	hello := Hello{Protocol: Protocol, Version: version}
	if err := c.Send(Message{Op: OpHello, Hello: &hello}); err != nil {
		return Message{}, err
	}
	return c.Answer()
}

// Refuse answers with OpFailed.
func (c *Conn) Refuse(cause error) { _ = c.Send(Message{Op: OpFailed, Error: cause.Error()}) }
