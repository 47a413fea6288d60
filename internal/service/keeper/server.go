package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
)

// watchLifeline closes c.dead at the end of the lifeline, which comes with a server's first message.
func (c *child) watchLifeline() {
	defer close(c.dead)
	c.socket.Serve(control.Started.Handle(func(started control.Handover) {
		// If we were out of descriptors, only the socket's end will tell.
		for _, lifeline := range started.TakeFiles() {
			_, _ = io.Copy(io.Discard, lifeline)
			_ = lifeline.Close()
			c.socket.Close()
		}
	}))
}

// connect opens a connection to a server, for one mount.
func (c *child) connect(ctx context.Context) (*rpc.Conn, error) {
	conn, theirs, err := rpc.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := control.Connect.Send(ctx, c.socket, control.Handover{Descriptors: rpc.Files(theirs)}); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// final marks an error that another try is not likely to mend.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

// attachToServer makes one try at giving the mount to this process's server. It waits for as
// long as that server lives: a second offer to one that was only slow would be served twice.
func (k *Keeper) attachToServer(ctx context.Context, resume bool) (*rpc.Conn, error) {
	server, err := runningChild(ServerCommand, k.options.Cache)
	if err != nil {
		return nil, final{err}
	}
	conn, err := server.connect(ctx)
	if err == nil {
		conn, err = k.attach(ctx, conn, resume, server.dead)
	}
	if err == nil || errors.As(err, new(final)) {
		return conn, err
	}
	select {
	case <-server.dead:
		if failure := server.gaveUp(); failure != nil {
			return nil, final{failure}
		}
	case <-time.After(lingerLimit): // It had no mounts, and is just ending.
	}
	return nil, fmt.Errorf("the server ended while it was taking the mount: %w", err)
}
