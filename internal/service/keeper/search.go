package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/proc"
)

// OtherDaemonError means that a daemon of another release has the cache directory. A soft scratch
// can be had beside it, and no other mount.
type OtherDaemonError struct {
	Dir    string
	Daemon rpc.OtherRelease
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
	spec      control.CacheSpec
	began     time.Time
	pauses    *rpc.Pauses
	child     *child
	nextStart time.Time

	// replaces is called for a suspended daemon that has been killed. If it is nil, none is killed.
	replaces func(pid int)
	asleep   sleeper
}

// sleeper is a silent process that has not run since some time.
type sleeper struct {
	pid      int
	switches uint64
	since    time.Time
}

func newSearch(spec control.CacheSpec) *search {
	return &search{spec: spec, began: time.Now(), pauses: rpc.NewPauses()}
}

// newSearch does not put up with a daemon whose job has been suspended, perhaps for hours: without a
// daemon nothing is cached, and no room can be made for a scratch.
func (k *Keeper) newSearch() *search {
	s := newSearch(k.inForce)
	s.replaces = func(pid int) { k.log().Info("the cache's daemon is suspended, so it is replaced", "pid", pid) }
	return s
}

// patience is least at first, and grows with the length of the search.
func (s *search) patience(least time.Duration) time.Duration {
	return min(least+time.Since(s.began)/2, rpc.Silence)
}

// next returns a connection, or the reason that a daemon gave for not starting. It does not wait
// for a daemon that is stopped.
func (s *search) next(ctx context.Context) (*rpc.Conn, error) {
	for {
		// The socket of a killed daemon in another PID namespace may be silent, so the first looks are short.
		look, cancel := context.WithTimeout(ctx, s.patience(lingerLimit))
		conn, err := s.spec.Address.Dial(look, uint32(os.Geteuid()))
		cancel()
		if other, ok := errors.AsType[rpc.OtherRelease](err); ok {
			return nil, OtherDaemonError{Dir: string(s.spec.Dir), Daemon: other}
		}
		if !errors.Is(err, rpc.ErrNoAnswer) {
			return conn, err
		}
		silent, _ := errors.AsType[rpc.Silent](err)
		if s.killIfSuspended(silent) && s.pauses.Wait(ctx) {
			continue
		}
		if silent.Stopped || ctx.Err() != nil {
			return nil, fmt.Errorf("cannot reach the daemon of the cache directory %s: %w", s.spec.Dir, err)
		}
		if silent.PID == 0 {
			if err := s.startIfDue(); err != nil {
				return nil, err
			}
		}
		s.pauses.Wait(ctx)
	}
}

// killIfSuspended kills a daemon that is stopped or frozen. It thus cannot wake up beside its
// successor, and its own job goes on as after any daemon's death.
func (s *search) killIfSuspended(daemon rpc.Silent) bool {
	if s.replaces == nil || daemon.PID == 0 || !daemon.Stopped && !s.isFrozen(daemon.PID) {
		return false
	}
	if unix.Kill(daemon.PID, unix.SIGKILL) != nil {
		return false
	}
	s.replaces(daemon.PID)
	return true
}

// isFrozen is true once a process has neither run nor wanted to for [rpc.Silence].
func (s *search) isFrozen(pid int) bool {
	switches, asleep := proc.Switches(pid)
	if !asleep || s.asleep.pid != pid || s.asleep.switches != switches {
		s.asleep = sleeper{pid: pid, switches: switches, since: time.Now()}
	}
	return time.Since(s.asleep.since) > rpc.Silence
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
		s.nextStart = time.Now().Add(s.patience(lingerLimit / 5))
		s.child, err = runningChild(DaemonCommand, s.spec)
	}
	return err
}
