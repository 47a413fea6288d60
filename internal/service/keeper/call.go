package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

// Trusted lists the users whose processes may stand for a mount: root, our own user, and for root
// also the mount's owner.
func Trusted(m mounts.Info) []uint32 {
	if os.Geteuid() == 0 {
		return []uint32{0, m.Owner}
	}
	return []uint32{0, uint32(os.Geteuid())}
}

func dial(address rpc.Address, m mounts.Info, limit time.Duration) (*rpc.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return address.Dial(ctx, Trusted(m)...)
}

// answers reports whether a trusted process listens at the address. One that is stopped counts,
// since it will answer when its job goes on.
func answers(address rpc.Address, m mounts.Info) bool {
	conn, err := dial(address, m, promptLimit)
	if err == nil {
		conn.Close()
	}
	silence, _ := errors.AsType[rpc.Silent](err)
	return silence.Stopped || !errors.Is(err, rpc.ErrNoAnswer)
}

// Talk calls talk with a connection to the server of a mount. If that server goes away, it
// calls talk again with its successor.
func Talk(m mounts.Info, talk func(*rpc.Conn) error) error {
	deadline := time.Now().Add(turnUpLimit)
	for pauses := rpc.NewPauses(); ; pauses.Wait(context.Background()) {
		conn, err := dial(control.MountAddress(m.Device), m, promptLimit)
		if err == nil {
			began := time.Now()
			err = talk(conn)
			conn.Close()
			if errors.Is(err, os.ErrDeadlineExceeded) {
				return fmt.Errorf("the server of %s (process %d) does not answer: %w", m.Point, conn.Peer.Pid, os.ErrDeadlineExceeded)
			}
			deadline = deadline.Add(time.Since(began))
		}
		silence, _ := errors.AsType[rpc.Silent](err)
		switch {
		case errors.As(err, new(rpc.OtherRelease)):
			return fmt.Errorf("the mount on %s is served by %w. Use that release's program, or unmount it and mount it again", m.Point, err)
		case silence.Stopped:
			return fmt.Errorf("cannot reach the server of %s: %w. Resume its job", m.Point, err)
		case err == nil || errors.As(err, new(rpc.Refusal)):
			return err
		case os.Geteuid() != 0 && m.Owner != 0 && int(m.Owner) != os.Geteuid():
			return fmt.Errorf("the mount on %s belongs to another user (uid %d)", m.Point, m.Owner)
		case !answers(keeperAddress(m.Device), m) && isDead(m):
			return fmt.Errorf("the mount on %s is dead: its processes were killed. Clear it with `stagefs unmount`", m.Point)
		case time.Now().After(deadline):
			return fmt.Errorf("%w for the mount on %s. Look in its log, by default in %s", errNoServer, m.Point, m.Source)
		}
	}
}

// Ask makes one call to the server of a mount, and waits at most limit for the answer.
func Ask[Request, Reply any](m mounts.Info, method rpc.Method[Request, Reply], request Request, limit time.Duration) (reply Reply, err error) {
	err = Talk(m, func(conn *rpc.Conn) (err error) {
		reply, err = method.CallWithin(limit, conn, request)
		return err
	})
	return reply, err
}

// HideRights tells a mount that programs in a user namespace are about to use it; see [control.MountSpec.OneUser].
func HideRights(m mounts.Info) error {
	_, err := Ask(m, control.HideRights, rpc.Empty{}, turnUpLimit)
	return err
}

// FiguresOf returns a mount's present figures.
func FiguresOf(m mounts.Info) (control.MountStatus, error) {
	description, err := Ask(m, control.Describe, rpc.Empty{}, turnUpLimit)
	return description.Report.Mount, err
}

// askOwn makes a call to the keeper's own server, and again to its successor if it dies. It waits for
// a server that is only stopped or starved: what becomes of a job's files must not depend on how busy
// the node is.
func askOwn[Request, Reply any](k *Keeper, method rpc.Method[Request, Reply], request Request, limit time.Duration) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	for {
		select {
		case conn := <-k.links:
			reply, err = method.Call(ctx, conn, request)
		case <-k.done:
			return reply, errEnded
		case <-time.After(turnUpLimit):
			return reply, fmt.Errorf("%w for the mount of %s", errNoServer, k.options.Mount.Origin)
		}
		if !errors.Is(err, rpc.ErrClosed) {
			return reply, err
		}
	}
}

// tell is askOwn for a call without a result.
func tell[Request any](k *Keeper, method rpc.Method[Request, rpc.Empty], request Request) error {
	_, err := askOwn(k, method, request, endLimit)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the server of the mount of %s did not answer in %v", k.options.Mount.Origin, endLimit)
	}
	return err
}

// Settle waits a while for the saves of closed files to reach the origin.
func (k *Keeper) Settle() error {
	return awaitSaves(func() error {
		_, err := askOwn(k, control.Settle, rpc.Empty{}, blipLimit)
		return err
	}, k.Figures)
}

// JobSignalled tells the mount that its job got a signal at that time.
func (k *Keeper) JobSignalled(at time.Time) error { return tell(k, control.JobSignalled, at) }

// JobEnded tells the mount, after Settle, how its job ended at that time.
func (k *Keeper) JobEnded(at time.Time, succeeded bool) error {
	return tell(k, control.JobEnded, control.JobOutcome{At: at, Succeeded: succeeded})
}

// Distrust has the mount ask the origin again about all that it knows.
func (k *Keeper) Distrust() error { return tell(k, control.Distrust, rpc.Empty{}) }

// Figures returns the mount's present figures.
func (k *Keeper) Figures() (control.MountStatus, error) {
	description, err := askOwn(k, control.Describe, rpc.Empty{}, endLimit)
	return description.Report.Mount, err
}

// awaitSaves repeats settle while the origin is up: a large save can take long to sync.
func awaitSaves(settle func() error, figures func() (control.MountStatus, error)) error {
	for start := time.Now(); ; {
		if err := settle(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		mount, err := figures()
		if err != nil || mount.OriginState == control.OriginDown || time.Since(start) > endLimit {
			return errUnsettled
		}
	}
}
