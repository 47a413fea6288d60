package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"stagefs/internal/service/control"
)

// oldKeepersLead lets the keepers of the first release replace their daemon before we do. Ours
// would raise the cache's format, and unless they have been upgraded, their next could not use it.
const oldKeepersLead = 500 * time.Millisecond

// placement is the search for a process to serve the mount, at the start or after a death.
type placement struct {
	*Keeper
	resume     bool
	daemon     *search
	ownProgram bool // the installed program has failed as a server, so start the one that is running
}

func (k *Keeper) newPlacement(resume bool) *placement {
	p := &placement{Keeper: k, resume: resume}
	if !k.hasServer {
		p.daemon = newSearch(k.inForce)
		if resume {
			p.daemon.nextStart = time.Now().Add(oldKeepersLead)
		}
	}
	return p
}

// try offers the mount once. It gives neither a link nor an error if the mount turns out to have ended.
//
// A mount that has never had a server goes to a daemon of the first release if there is one, since
// that daemon shares its cache with nobody. A mount that has had one cannot go back, because such
// a daemon might not understand its journal.
func (p *placement) try(ctx context.Context) (*link, error) {
	if !p.hasServer {
		old, err := p.meetDaemon(ctx)
		if err != nil {
			return nil, err
		}
		if old != nil {
			_ = old.SetDeadline(time.Now().Add(attachLimit))
			return p.attach(ctx, old, p.resume, nil)
		}
		p.hasServer = true
	}
	l, err := p.attachToServer(ctx, p.resume, p.ownProgram)
	p.ownProgram = p.ownProgram || errors.As(err, new(final))
	return l, err
}

// meetDaemon returns a connection if the cache's daemon is of the first release. Otherwise it
// starts keepDaemon, even if no daemon answers: that costs the mount only speed.
func (p *placement) meetDaemon(ctx context.Context) (old *control.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, daemonLimit)
	defer cancel()
	conn, err := p.daemon.next(ctx)
	switch {
	case errors.Is(err, control.ErrNoAnswer):
		p.warnings = append(p.warnings, fmt.Sprintf("%v. Reads go to the origin until it is back", err))
		p.keepDaemon(nil)
		return nil, nil
	case err != nil:
		return nil, final{err}
	case !conn.Hello.Servers:
		return conn, nil
	}
	m, err := p.join(ctx, conn, p.resume)
	if err != nil {
		return nil, err
	}
	p.warnings = append(p.warnings, m.warnings...)
	p.keepDaemon(m)
	return nil, nil
}

// attachFirst gives up at the first refusal, since the user is still there to hear it.
func (k *Keeper) attachFirst() (*link, error) {
	ctx, cancel := context.WithTimeout(k.ctx, attachLimit)
	defer cancel()
	// The server starts while the daemon is found or started. A failure shows again when it is needed.
	_, _ = runningChild(ServerCommand, k.options.Cache, false)
	p := k.newPlacement(false)
	for pace := newBackoff(); ; pace.pause(ctx) {
		l, err := p.try(ctx)
		switch {
		case l != nil:
			return l, nil
		case k.ended:
			return nil, fmt.Errorf("the mount of %s was unmounted before it was ready", k.options.Mount.Origin)
		case k.options.Mount.Scratch != nil && errors.As(err, new(control.Refusal)):
			return nil, ScratchError{err}
		case errors.As(err, new(final)):
			return nil, err
		case ctx.Err() != nil:
			return nil, fmt.Errorf("no server took the mount of %s in %v. See %s", k.options.Mount.Origin, attachLimit, k.logPath())
		}
	}
}

// keep obeys one server after another until the mount ends.
func (k *Keeper) keep(l *link) {
	defer close(k.done)
	var restarts restarts
	for ; l != nil; l = k.resume() {
		restarts.run(k.ctx, func() { k.obeyServer(l) })
	}
}

// resume tries for as long as the keeper and the mount live. The job's calls wait meanwhile.
func (k *Keeper) resume() *link {
	p := k.newPlacement(true)
	for pace := newBackoff(); k.ctx.Err() == nil && !k.ended; pace.pause(k.ctx) {
		l, err := p.try(k.ctx)
		if err == nil {
			return l
		}
		if k.ctx.Err() == nil && pace.elapsed() > time.Second {
			k.log().Error("no server takes the mount; calls wait while the keeper tries again", "error", err)
		}
	}
	return nil
}
