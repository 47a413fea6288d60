package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"stagefs/internal/rpc"
)

const (
	// greetingLimit is for a server that is silent and not known to be stopped: it may be in
	// a frozen cgroup, in another PID namespace, or short of processor time. A daemon gets twice that.
	greetingLimit = 3 * rpc.Heartbeat
	// reportLimit is for a process that has greeted. A daemon may first wait for its index.
	reportLimit = 10 * rpc.Heartbeat
)

// Collect puts together the status of the cache at an address, from its daemon and its servers,
// which the trusted users run. A mount whose server does not answer has the last figures that the
// daemon heard. If the daemon does not answer, the error says why and the status still has the mounts.
func Collect(ctx context.Context, cache rpc.Address, trusted ...uint32) (Status, error) {
	names, _ := ServersAddress(cache).Names()
	answers := make([][]Report, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() { answers[i] = askServer(ctx, name, trusted) })
	}
	expected := sync.OnceValue(func() bool {
		asking.Wait()
		return len(slices.Concat(answers...)) > 0
	})
	inspection, err := InspectDaemon(ctx, cache, expected, trusted...)
	asking.Wait()

	reports := map[string]Report{}
	for _, report := range inspection.Remembered {
		report.Mount.Silent = true
		reports[report.ID] = report
	}
	for _, report := range slices.Concat(answers...) {
		reports[report.ID] = report
	}
	status := Status{Daemon: inspection.Daemon, Cache: inspection.Cache, Trees: inspection.Trees, Mounts: []MountStatus{}}
	oldestFirst := func(a, b Report) int { return a.Made.Compare(b.Made) }
	for _, report := range slices.SortedFunc(maps.Values(reports), oldestFirst) {
		if !report.Unlisted {
			status.Mounts = append(status.Mounts, report.Mount)
		}
	}
	return status, err
}

// LackDaemon fills in what can be said of a cache whose daemon gave that error.
func (s *Status) LackDaemon(dir Path, cause error) {
	silent, _ := errors.AsType[rpc.Silent](cause)
	s.Daemon = DaemonStatus{PID: silent.PID}
	s.Cache = CacheStatus{Dir: dir, Fault: fmt.Sprint("cannot reach the daemon: ", cause)}
}

func askServer(ctx context.Context, name string, trusted []uint32) []Report {
	greeting, cancel := context.WithTimeout(ctx, greetingLimit)
	defer cancel()
	conn, err := rpc.DialName(greeting, name, trusted...)
	if err != nil {
		return nil
	}
	defer conn.Close()
	reports, _ := askFor(ctx, Reports, conn)
	return reports
}

func askFor[Reply any](ctx context.Context, method rpc.Method[rpc.Empty, Reply], conn *rpc.Conn) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, reportLimit)
	defer cancel()
	return method.Call(ctx, conn, rpc.Empty{})
}

// InspectDaemon calls [Inspect] on a cache's daemon. If there is none and one is expected, as it is
// while the cache has mounts, it waits a moment for that to start.
func InspectDaemon(ctx context.Context, cache rpc.Address, expected func() bool, trusted ...uint32) (Inspection, error) {
	greeting, cancel := context.WithTimeout(ctx, 2*greetingLimit)
	defer cancel()
	for pauses := rpc.NewPauses(); ; {
		conn, err := cache.Dial(greeting, trusted...)
		if err != nil {
			if rpc.IsAbsence(err) && expected() && pauses.Wait(greeting) {
				continue
			}
			return Inspection{}, err
		}
		inspection, err := askFor(ctx, Inspect, conn)
		conn.Close()
		switch {
		case err == nil:
			return inspection, nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return Inspection{}, rpc.Silent{PID: int(conn.Peer.Pid)}
		case !pauses.Wait(greeting):
			return Inspection{}, fmt.Errorf("%w: %w", rpc.ErrNoAnswer, err)
		}
		// It has just ended, and may have a successor.
	}
}
