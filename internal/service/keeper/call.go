package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

// dial connects once to a process of root or of our own user. Root also trusts the mount's owner.
func dial(address control.Address, m mounts.Info, limit time.Duration) (*control.Conn, error) {
	trusted := []uint32{0, uint32(os.Geteuid())}
	if os.Geteuid() == 0 {
		trusted = append(trusted, m.Owner)
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return address.Dial(ctx, trusted...)
}

// answers reports whether a trusted process listens at the address. One that is stopped counts,
// since it will answer when its job goes on.
func answers(address control.Address, m mounts.Info) bool {
	conn, err := dial(address, m, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	silence, _ := errors.AsType[control.Silence](err)
	return silence.Stopped || !errors.Is(err, control.ErrNoAnswer)
}

// Talk calls talk with a connection to the server of a mount. If that server goes away, it
// calls talk again with its successor.
func Talk(m mounts.Info, talk func(*control.Conn) error) error {
	deadline := time.Now().Add(serverLimit)
	for wait := 100 * time.Millisecond; ; wait = min(wait*3/2, time.Second) {
		conn, err := dial(control.MountAddress(m.Device), m, wait)
		if err == nil {
			began := time.Now()
			err = talk(conn)
			_ = conn.Close()
			if errors.Is(err, os.ErrDeadlineExceeded) {
				return fmt.Errorf("the server of %s (process %d) does not answer: %w", m.Point, conn.Peer.Pid, os.ErrDeadlineExceeded)
			}
			deadline = deadline.Add(time.Since(began))
		}
		silence, _ := errors.AsType[control.Silence](err)
		switch {
		case errors.As(err, new(control.OtherRelease)):
			return fmt.Errorf("the mount on %s is served by %w. Use that release's program, or unmount it and mount it again", m.Point, err)
		case silence.Stopped:
			return fmt.Errorf("cannot reach the server of %s: %w. Resume its job", m.Point, err)
		case err == nil || errors.As(err, new(control.Refusal)):
			return err
		case os.Geteuid() != 0 && m.Owner != 0 && int(m.Owner) != os.Geteuid():
			return fmt.Errorf("the mount on %s belongs to another user (uid %d)", m.Point, m.Owner)
		case !answers(keeperAddress(m.Device), m) && isDead(m):
			return fmt.Errorf("the mount on %s is dead: its processes were killed. Clear it with `stagefs unmount`", m.Point)
		case time.Now().After(deadline):
			return fmt.Errorf("%w for the mount on %s. Look in its log, by default in %s", errNoServer, m.Point, m.Source)
		}
		time.Sleep(wait / 20)
	}
}

// Ask sends one request to the server of a mount, and waits at most limit (0: for ever) for
// the answer.
func Ask(m mounts.Info, request control.Message, limit time.Duration) (answer control.Message, err error) {
	err = Talk(m, func(conn *control.Conn) (err error) {
		if limit > 0 {
			_ = conn.SetDeadline(time.Now().Add(limit))
		}
		answer, err = conn.Call(request)
		return err
	})
	return answer, err
}

// Settle waits a while for the saves of closed files to reach the origin.
func (k *Keeper) Settle() error { return k.patiently(func() error { return awaitSaves(k.Info()) }) }

// JobSignalled tells the mount that its job got a signal at that time.
func (k *Keeper) JobSignalled(at time.Time) error {
	return k.tell(control.Message{Op: control.OpSignalled, At: at})
}

// JobEnded tells the mount, after Settle, how its job ended at that time.
func (k *Keeper) JobEnded(at time.Time, succeeded bool) error {
	if succeeded {
		return k.tell(control.Message{Op: control.OpJobSucceeded, At: at})
	}
	return k.tell(control.Message{Op: control.OpJobFailed, At: at})
}

func (k *Keeper) tell(news control.Message) error {
	return k.patiently(func() error {
		_, err := Ask(k.Info(), news, endLimit)
		return err
	})
}

// patiently repeats a call for as long as End would wait, if the mount has a server that is only
// stopped or starved. What becomes of a job's files must not depend on how busy the node is.
func (k *Keeper) patiently(call func() error) error {
	deadline := time.Now().Add(endLimit)
	for {
		err := call()
		silent := errors.As(err, new(control.Silence)) || errors.Is(err, errNoServer)
		if !silent || time.Now().After(deadline) {
			return err
		}
		select {
		case <-k.links:
			time.Sleep(50 * time.Millisecond)
		case <-k.done:
			return err
		case <-time.After(serverLimit):
			return err
		}
	}
}

// HideRights tells a mount that programs in a user namespace are about to use it; see [control.MountSpec.OneUser].
func HideRights(m mounts.Info) error {
	_, err := Ask(m, control.Message{Op: control.OpHideRights}, serverLimit)
	return err
}

// FiguresOf returns a mount's present figures.
func FiguresOf(m mounts.Info) (control.MountStatus, error) {
	answer, err := Ask(m, control.Message{Op: control.OpReport}, serverLimit)
	if len(answer.Reports) == 0 {
		return control.MountStatus{}, err
	}
	return answer.Reports[0].Mount, nil
}

// Figures returns the mount's present figures.
func (k *Keeper) Figures() (control.MountStatus, error) { return FiguresOf(k.Info()) }
