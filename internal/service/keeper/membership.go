package keeper

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/await"
)

// membership is a keeper's connection to its cache's daemon. The daemon lives for as long as any
// such connection is open, and the lifeline tells the keeper if it dies.
type membership struct {
	conn     *rpc.Conn
	lifeline *os.File
	warnings []string
}

// join takes over a connection to a daemon, and calls [control.Join].
func (k *Keeper) join(ctx context.Context, conn *rpc.Conn, resume bool) (*membership, error) {
	welcome, err := control.Join.Call(ctx, conn, control.JoinRequest{Cache: k.options.Cache, Mount: k.options.Mount, Resume: resume})
	files := welcome.TakeFiles()
	if err != nil || len(files) == 0 {
		conn.Close()
		return nil, fmt.Errorf("the daemon of the cache directory %s hung up: %w", k.options.Cache.Dir, rpc.ErrNoAnswer)
	}
	k.inForce = welcome.Cache
	return &membership{conn: conn, lifeline: files[0], warnings: welcome.Warnings}, nil
}

// hold returns when the daemon is dead or has long been silent, or when ctx has ended.
func (m *membership) hold(ctx context.Context) {
	defer m.conn.Close()
	defer m.lifeline.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, m.lifeline)
		cancel()
	}()
	for missed := 0; missed < missedPings && !await.Closed(rpc.Silence, ctx.Done()); {
		ping, cancel := context.WithTimeout(ctx, rpc.Heartbeat)
		_, err := control.Ping.Call(ping, m.conn, rpc.Empty{})
		cancel()
		missed++
		if err == nil {
			missed = 0
		}
	}
}

// keepDaemon replaces the cache's daemon whenever it ends, for as long as the keeper lives. It
// begins with the present membership, if there is one. From then on it alone uses k.inForce.
func (k *Keeper) keepDaemon(m *membership) {
	k.watching.Go(func() {
		restarts := restarts{rpc.NewPauses()}
		for k.ctx.Err() == nil {
			if m != nil {
				restarts.run(k.ctx, func() { m.hold(k.ctx) })
			}
			m = k.rejoin()
			if m != nil { // The last daemon may have been killed with its whole job.
				go cachedir.Sweep(string(k.options.Cache.Dir))
			}
		}
		if m != nil { // The keeper has ended, so this only closes it.
			m.hold(k.ctx)
		}
	})
}

// rejoin tries until it succeeds or the keeper ends.
func (k *Keeper) rejoin() *membership {
	logged := false
	for s := k.newSearch(); k.ctx.Err() == nil; s.pauses.Wait(k.ctx) {
		m, err := k.tryToRejoin(s)
		if err == nil {
			return m
		}
		if !logged && k.ctx.Err() == nil && time.Since(s.began) > promptLimit {
			logged = true
			k.log().Warn("the cache has no daemon for this mount, so reads go to the origin", "cause", err)
		}
	}
	return nil
}

func (k *Keeper) tryToRejoin(s *search) (*membership, error) {
	conn, err := s.next(k.ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(k.ctx, turnUpLimit)
	defer cancel()
	return k.join(ctx, conn, true)
}
