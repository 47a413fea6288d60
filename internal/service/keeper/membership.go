package keeper

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
)

// membership is a keeper's connection to its cache's daemon. The daemon lives for as long as any
// such connection is open, and the lifeline tells the keeper if it dies.
type membership struct {
	conn     *control.Conn
	lifeline *os.File
	warnings []string
}

// join takes over a connection to a daemon, and sends OpJoin.
func (k *Keeper) join(ctx context.Context, conn *control.Conn, resume bool) (*membership, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request := control.Attach{Cache: k.options.Cache, Mount: k.options.Mount, Resume: resume}
	_ = conn.Send(control.Message{Op: control.OpJoin, Attach: &request}) // A failure shows in the answer.
	answer, files, err := conn.Receive()
	if err != nil || answer.Cache == nil || len(files) != 1 {
		control.CloseAll(files)
		_ = conn.Close()
		return nil, fmt.Errorf("the daemon of the cache directory %s hung up: %w", k.options.Cache.Dir, control.ErrNoAnswer)
	}
	k.inForce = *answer.Cache
	return &membership{conn: conn, lifeline: files[0], warnings: answer.Warnings}, nil
}

// hold returns when the daemon is dead, or ctx has ended.
func (m *membership) hold(ctx context.Context) {
	defer m.conn.Close()
	defer m.lifeline.Close()
	defer context.AfterFunc(ctx, func() { _ = m.lifeline.Close() })()
	_, _ = io.Copy(io.Discard, m.lifeline)
}

// keepDaemon replaces the cache's daemon whenever it ends, for as long as the keeper lives. It
// begins with the present membership, if there is one. From then on it alone uses k.inForce.
func (k *Keeper) keepDaemon(m *membership) {
	k.watching.Go(func() {
		var restarts restarts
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
	for s := newSearch(k.inForce); k.ctx.Err() == nil; s.pause(k.ctx) {
		m, err := k.tryToRejoin(s)
		if err == nil {
			return m
		}
		if !logged && k.ctx.Err() == nil && s.elapsed() > time.Second {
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
	return k.join(k.ctx, conn, true)
}
