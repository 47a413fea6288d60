package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	// greetingLimit is for a process that is silent and not known to be stopped: it may be in
	// a frozen cgroup, in another PID namespace, or short of processor time.
	greetingLimit = 1500 * time.Millisecond
	reportLimit   = 5 * time.Second
)

// Collect puts together the status of the cache at the address, from its daemon and from the
// servers of its mounts, which are all our own user's. A mount whose server does not answer has
// the last figures that the daemon heard. If the daemon does not answer, the error says why and
// the status still has the mounts. For a daemon that is just being replaced it waits a moment.
func (a Address) Collect() (Status, error) {
	names, _ := a.Mounts().names()
	answers := make([][]Report, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() { answers[i] = askServer(name) })
	}
	status, remembered, err := a.AskDaemon(len(names) > 0)
	asking.Wait()

	reports := map[string]Report{}
	for _, report := range remembered {
		report.Mount.Silent = true
		reports[report.ID] = report
	}
	for _, report := range slices.Concat(answers...) {
		reports[report.ID] = report
	}
	oldestFirst := func(a, b Report) int { return a.Made.Compare(b.Made) }
	for _, report := range slices.SortedFunc(maps.Values(reports), oldestFirst) {
		status.Mounts = append(status.Mounts, report.Mount)
	}
	return status, err
}

// LackDaemon fills in what can be said of a cache whose daemon gave that error.
func (s *Status) LackDaemon(dir Path, cause error) {
	silence, _ := errors.AsType[Silence](cause)
	s.Daemon = DaemonStatus{PID: silence.PID}
	s.Cache = CacheStatus{Dir: dir, Fault: fmt.Sprint("cannot reach the daemon: ", cause)}
}

func askServer(name string) []Report {
	ctx, cancel := context.WithTimeout(context.Background(), greetingLimit)
	defer cancel()
	conn, err := connect(ctx, name, []uint32{uint32(os.Geteuid())})
	if err != nil {
		return nil
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(reportLimit))
	answer, _ := conn.Call(Message{Op: OpReport})
	return answer.Reports
}

// AskDaemon gives the daemon's own part of a status, and the last reports that it has heard.
// If a daemon is expected, it waits for it to start.
func (a Address) AskDaemon(expected bool) (status Status, remembered []Report, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*greetingLimit)
	defer cancel()
	status.Mounts = []MountStatus{}
	for {
		var conn *Conn
		if expected {
			conn, err = a.Await(ctx)
		} else {
			conn, err = a.Dial(ctx, uint32(os.Geteuid()))
		}
		if err != nil {
			return status, nil, err
		}
		answer, err := askReport(conn)
		switch {
		case answer.Status != nil:
			return *answer.Status, answer.Reports, nil
		case os.IsTimeout(err):
			return status, nil, Silence{PID: int(conn.Peer.Pid)}
		case ctx.Err() != nil:
			return status, nil, fmt.Errorf("%w: %w", ErrNoAnswer, err)
		}
		// It has just ended, and may have a successor.
	}
}

func askReport(daemon *Conn) (Message, error) {
	defer daemon.Close()
	_ = daemon.SetDeadline(time.Now().Add(reportLimit))
	return daemon.Call(Message{Op: OpReport})
}
