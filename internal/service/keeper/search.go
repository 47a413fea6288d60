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

// OtherDaemonError means that a daemon of another release has the cache directory. A soft scratch
// can be had beside it, and no other mount.
type OtherDaemonError struct {
	Dir    string
	Daemon control.OtherRelease
}

func (e OtherDaemonError) Error() string {
	return fmt.Sprintf("the cache directory %s is in use by %v. "+
		"Wait for that release's jobs and mounts to end, or choose another --cache-dir", e.Dir, e.Daemon)
}

func (e OtherDaemonError) Unwrap() error { return e.Daemon }

// Warning is for a job that goes on without the cache.
func (e OtherDaemonError) Warning() string {
	return fmt.Sprintf("this job runs uncached, and any scratch is soft: %v", e)
}

// search finds a cache's daemon, and starts one whenever there is none.
type search struct {
	backoff
	spec      control.CacheSpec
	child     *child
	nextStart time.Time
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
		if other, ok := errors.AsType[control.OtherRelease](err); ok {
			return nil, OtherDaemonError{Dir: string(s.spec.Dir), Daemon: other}
		}
		if !errors.Is(err, control.ErrNoAnswer) {
			return conn, err
		}
		silence, _ := errors.AsType[control.Silence](err)
		if silence.Stopped || ctx.Err() != nil {
			return nil, fmt.Errorf("cannot reach the daemon of the cache directory %s: %w", s.spec.Dir, err)
		}
		if silence.PID == 0 {
			if err := s.startIfDue(); err != nil {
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
		s.child, err = runningChild(DaemonCommand, s.spec)
	}
	return err
}
