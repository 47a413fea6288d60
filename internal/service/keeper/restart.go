package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/sys/await"
)

// meetDaemon joins the cache's daemon and starts keepDaemon. If no daemon answers, the mount goes
// ahead with a warning, since that costs it only speed.
func (k *Keeper) meetDaemon() error {
	ctx, cancel := context.WithTimeout(k.ctx, turnUpLimit)
	defer cancel()
	m, err := k.joinFirst(ctx)
	other, besideOther := errors.AsType[OtherDaemonError](err)
	switch {
	case err == nil:
		k.warnings = append(k.warnings, m.warnings...)
	case errors.Is(err, rpc.ErrNoAnswer):
		k.warnings = append(k.warnings, fmt.Sprintf("%v. Reads go to the origin until it is back", err))
	case besideOther && k.options.Mount.SoftScratch:
		k.warnings = append(k.warnings, other.Warning())
	default:
		return err
	}
	k.keepDaemon(m)
	return nil
}

// joinFirst tries again if a daemon hangs up, as one does that is just ending.
func (k *Keeper) joinFirst(ctx context.Context) (*membership, error) {
	for s := k.newSearch(); ; s.pauses.Wait(ctx) {
		conn, err := s.next(ctx)
		if err != nil {
			return nil, err
		}
		m, err := k.join(ctx, conn, false)
		if err == nil || ctx.Err() != nil {
			return m, err
		}
	}
}

// attachFirst gives up at the first refusal, since the user is still there to hear it.
func (k *Keeper) attachFirst() (*rpc.Conn, error) {
	// The server starts while the daemon is found or started. A failure shows again when it is needed.
	_, _ = runningChild(ServerCommand, k.options.Cache)
	if err := k.meetDaemon(); err != nil {
		return nil, err
	}
	sweeping := !await.Happened(k.swept)
	conn, err := k.attachPatiently()
	if sweeping && errors.As(err, new(ScratchError)) { // A dead job's scratch may have the room.
		<-k.swept
		return k.attachPatiently()
	}
	return conn, err
}

func (k *Keeper) attachPatiently() (*rpc.Conn, error) {
	ctx, cancel := context.WithTimeout(k.ctx, attachLimit)
	defer cancel()
	for pauses := rpc.NewPauses(); ; pauses.Wait(ctx) {
		conn, err := k.attachToServer(ctx, false)
		switch {
		case conn != nil:
			return conn, nil
		case k.ended:
			return nil, fmt.Errorf("the mount of %s was unmounted before it was ready", k.options.Mount.Origin)
		case k.options.Mount.Scratch != nil && errors.As(err, new(rpc.Refusal)):
			return nil, ScratchError{err}
		case errors.As(err, new(final)):
			return nil, err
		case ctx.Err() != nil:
			return nil, fmt.Errorf("no server took the mount of %s in %v. See %s", k.options.Mount.Origin, attachLimit, k.logPath())
		}
	}
}

// keep goes from one server to the next until the mount ends.
func (k *Keeper) keep(conn *rpc.Conn) {
	defer close(k.done)
	for r := (restarts{rpc.NewPauses()}); conn != nil; conn = k.resume() {
		r.run(k.ctx, func() { k.offer(conn) })
	}
}

// resume tries for as long as the keeper and the mount live. The job's calls wait meanwhile.
func (k *Keeper) resume() *rpc.Conn {
	began := time.Now()
	for pauses := rpc.NewPauses(); k.ctx.Err() == nil && !k.ended; pauses.Wait(k.ctx) {
		conn, err := k.attachToServer(k.ctx, true)
		if err == nil {
			return conn
		}
		if k.ctx.Err() == nil && time.Since(began) > promptLimit {
			k.log().Error("no server takes the mount; calls wait while the keeper tries again", "error", err)
		}
	}
	return nil
}
