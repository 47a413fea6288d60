package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"stagefs/internal/cachedir"
	"stagefs/internal/control"
	"stagefs/internal/errand"
	"stagefs/internal/mounts"
)

// greetingWaits are the tries at a daemon that has a socket and has not greeted. The first is
// short because that socket may be a killed daemon's, and the second then finds its successor.
var greetingWaits = []time.Duration{time.Second, 4 * time.Second}

// finding is what came of asking one daemon. Both fields are nil if there is none for us to ask.
type finding struct {
	status *control.Status
	err    error
}

// Survey asks the daemon of cacheDir, whose mounts may be in other namespaces, and those behind
// the mounts that we can see and may use. Each that gives no status is among the problems.
func Survey(cacheDir string) (statuses []control.Status, problems []error) {
	visible, err := mounts.List()
	if err != nil {
		problems = append(problems, err)
	}
	findings := make([]finding, 1+len(visible))
	var asking sync.WaitGroup
	asking.Go(func() { findings[0] = askCache(cacheDir) })
	asked := map[string]bool{}
	for i, m := range visible {
		if !asked[m.Device] {
			asked[m.Device] = true
			asking.Go(func() { findings[1+i] = askMount(m) })
		}
	}
	asking.Wait()
	for _, f := range findings {
		if f.status != nil {
			statuses = merge(statuses, *f.status)
		} else if f.err != nil {
			problems = append(problems, f.err)
		}
	}
	return statuses, problems
}

func askMount(m mounts.Info) finding {
	ours := os.Geteuid() == 0 || int(m.Owner) == os.Geteuid()
	if !ours && m.Owner != 0 {
		return finding{}
	}
	status, err := ask(m)
	switch {
	case err == nil:
		return finding{status: &status}
	case !ours && errors.As(err, new(control.Refusal)): // Root made it for another user's job.
		return finding{}
	}
	return finding{err: err}
}

func askCache(dir string) finding {
	status, err := cacheStatus(dir)
	if err != nil {
		err = fmt.Errorf("the cache in %s and its jobs may be missing from this status: %w", dir, err)
	}
	return finding{status, err}
}

// cacheStatus gives nil if we have no daemon for dir.
func cacheStatus(dir string) (*control.Status, error) {
	address, err := errand.Run(statusLimit, nil, func() (control.Address, error) {
		dir, err := cachedir.Locate(dir)
		return control.CacheAddress(dir), err
	})
	if err != nil {
		return nil, err
	}
	for _, wait := range greetingWaits {
		ctx, cancel := context.WithTimeout(context.Background(), wait)
		conn, err := address.Dial(ctx, uint32(os.Geteuid()))
		late := ctx.Err() != nil
		cancel()
		switch {
		case err == nil:
			// Any other error means that it has just ended, and may have a successor.
			if status, err := callStatus(conn); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				return status, err
			}
		case !errors.Is(err, control.ErrNoDaemon):
			return nil, err
		case !late:
			return nil, nil
		}
	}
	return nil, errors.New("its daemon does not answer. It is stopped, short of processor time, or killed and stuck on a hung origin")
}

func callStatus(conn *control.Conn) (*control.Status, error) {
	defer conn.Close()
	status, err := conn.Status(statusLimit)
	if err != nil {
		return nil, fmt.Errorf("its daemon (process %d) does not answer: %w", conn.Peer.Pid, err)
	}
	return status, nil
}

// merge adds a daemon, or the mounts that an earlier answer of the same daemon left out. The
// path does not tell daemons apart: jobs with a private /var/tmp have different caches at one.
func merge(statuses []control.Status, next control.Status) []control.Status {
	at := slices.IndexFunc(statuses, func(s control.Status) bool {
		return s.Daemon.PID == next.Daemon.PID && s.Cache.Dir == next.Cache.Dir
	})
	if at < 0 {
		return append(statuses, next)
	}
	known := statuses[at].Mounts
	for _, m := range next.Mounts {
		if !slices.ContainsFunc(known, func(k control.MountStatus) bool { return k.Point == m.Point && k.Origin == m.Origin }) {
			statuses[at].Mounts = append(statuses[at].Mounts, m)
		}
	}
	return statuses
}
