package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"stagefs/internal/control"
	"stagefs/internal/mounts"
)

// dial makes one try. Whoever made a mount may serve it, and root is trusted anyway.
func dial(address control.Address, m mounts.Info, limit time.Duration) (*control.Conn, error) {
	trusted := []uint32{0, uint32(os.Geteuid())}
	if os.Geteuid() == 0 {
		trusted = append(trusted, m.Owner)
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return address.Dial(ctx, trusted...)
}

func answers(address control.Address, m mounts.Info) bool {
	conn, err := dial(address, m, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return !errors.Is(err, control.ErrNoDaemon)
}

// Talk calls talk with a connection to the daemon of a mount. If that daemon goes away, it
// calls talk again with its successor.
func Talk(m mounts.Info, talk func(*control.Conn) error) error {
	deadline := time.Now().Add(daemonLimit)
	for wait := 100 * time.Millisecond; ; wait = min(wait*3/2, time.Second) {
		conn, err := dial(control.MountAddress(m.Device), m, wait)
		if err == nil {
			began := time.Now()
			err = talk(conn)
			_ = conn.Close()
			if errors.Is(err, os.ErrDeadlineExceeded) {
				return fmt.Errorf("the daemon of %s (process %d) does not answer: %w", m.Point, conn.Peer.Pid, os.ErrDeadlineExceeded)
			}
			deadline = deadline.Add(time.Since(began))
		}
		switch {
		case err == nil || errors.As(err, new(control.Refusal)):
			return err
		case os.Geteuid() != 0 && m.Owner != 0 && int(m.Owner) != os.Geteuid():
			return fmt.Errorf("the mount on %s belongs to another user (uid %d)", m.Point, m.Owner)
		case !answers(doorAddress(m.Device), m) && isDead(m):
			return fmt.Errorf("the mount on %s is dead: its processes were killed. Clear it with `stagefs unmount`", m.Point)
		case time.Now().After(deadline):
			return fmt.Errorf("%w for the mount on %s. Look in its log, by default in %s", control.ErrNoDaemon, m.Point, m.Source)
		}
		time.Sleep(wait / 20)
	}
}

// Ask sends one request to the daemon of a mount, and waits at most limit (0: for ever) for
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

// mountsOf asks a daemon what it serves, and gives nothing if it does not answer within limit.
func mountsOf(daemon *control.Conn, limit time.Duration) []control.MountStatus {
	if status, _ := daemon.Status(limit); status != nil {
		return status.Mounts
	}
	return nil
}
