package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"stagefs/internal/service/control"
	"stagefs/internal/service/process"
)

// startDaemon gives the daemon a pipe, on which it says why it cannot start.
func (c *child) startDaemon(command process.Command, spec control.CacheSpec) error {
	report, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	command.Parent = theirs
	c.process, err = command.Start()
	if err != nil {
		return errors.Join(err, report.Close())
	}
	go func() {
		defer report.Close()
		if said, _ := io.ReadAll(io.LimitReader(report, 4096)); len(said) > 0 {
			c.failure = errors.New(string(said))
		}
		c.reap(spec)
	}()
	return nil
}

// search finds a cache's daemon, and starts one whenever there is none.
type search struct {
	backoff
	spec       control.CacheSpec
	child      *child
	nextStart  time.Time
	ownProgram bool // the installed program has failed, so start the one that is running
}

func newSearch(spec control.CacheSpec) *search { return &search{backoff: newBackoff(), spec: spec} }

// next returns a connection, or the reason that a daemon gave for not starting. It does not wait
// for a daemon that is stopped.
func (s *search) next(ctx context.Context) (*control.Conn, error) {
	for {
		// The socket of a killed daemon in another PID namespace may be silent, so the first looks are short.
		look, cancel := context.WithTimeout(ctx, s.interval(2, 50*time.Millisecond))
		conn, err := s.spec.Address.Dial(look, uint32(os.Geteuid()))
		cancel()
		if !errors.Is(err, control.ErrNoAnswer) {
			return conn, err
		}
		silence, _ := errors.AsType[control.Silence](err)
		if silence.Stopped || ctx.Err() != nil {
			return nil, fmt.Errorf("cannot reach the daemon of the cache directory %s: %w", s.spec.Dir, err)
		}
		if silence.PID == 0 {
			if err := s.startIfDue(); err != nil {
				s.ownProgram = true
				return nil, err
			}
		}
		s.pause(ctx)
	}
}

// startIfDue starts a daemon unless our last one lives, or was started too recently. If that one
// gave up, it returns the reason instead.
func (s *search) startIfDue() (err error) {
	if last := s.child; last != nil {
		if !last.isDead() {
			return nil
		}
		s.child = nil
		if err := last.gaveUp(); err != nil {
			return err
		}
	}
	if time.Now().After(s.nextStart) { // Keepers that race each start one, and all but one of those exit.
		s.nextStart = time.Now().Add(jitter(s.interval(2, 10*time.Millisecond)))
		s.child, err = runningChild(DaemonCommand, s.spec, s.ownProgram)
	}
	return err
}
