package client

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// finding is what came of asking about one cache or mount. Both fields are nil if there is
// nobody for us to ask.
type finding struct {
	status *control.Status
	err    error
}

// Survey asks about the cache in cacheDir, whose mounts may be in other namespaces, and about the
// mounts that we can see and may use. Each that gives no whole status is among the problems.
func Survey(cacheDir string) (statuses []control.Status, problems []error) {
	visible, err := mounts.List()
	if err != nil {
		problems = append(problems, err)
	}
	findings := make([]finding, 1+len(visible))
	c := &collector{}
	var asking sync.WaitGroup
	asking.Go(func() { findings[0] = askCache(cacheDir, c) })
	askedMounts := map[string]bool{}
	for i, m := range visible {
		if askedMounts[m.Device] {
			continue
		}
		askedMounts[m.Device] = true
		asking.Go(func() { findings[1+i] = askMount(m, c) })
	}
	asking.Wait()
	for _, f := range findings {
		if f.status != nil {
			statuses = merge(statuses, *f.status)
		}
		if f.err != nil {
			problems = append(problems, f.err)
		}
	}
	return statuses, problems
}

func askMount(m mounts.Info, c *collector) finding {
	ours := os.Geteuid() == 0 || int(m.Owner) == os.Geteuid()
	if !ours && m.Owner != 0 {
		return finding{}
	}
	status, _, err := statusBehind(m, c)
	switch {
	case err == nil:
		return finding{status: &status}
	case !ours && errors.As(err, new(rpc.Refusal)): // Root made it for another user's job.
		return finding{}
	}
	return finding{err: err}
}

// cachePlace is where a cache is, with its symbolic links resolved.
type cachePlace struct {
	dir     control.Path
	address rpc.Address
}

func askCache(given string, c *collector) finding {
	incomplete := func(cause error) error {
		return fmt.Errorf("the cache in %s and its jobs may be missing from this status: %w", given, cause)
	}
	place, err := errand.Run(statusLimit, nil, func() (cachePlace, error) {
		dir, err := cachedir.Locate(given)
		return cachePlace{control.Path(dir), control.CacheAddress(dir)}, err
	})
	if err != nil {
		return finding{err: incomplete(err)}
	}
	status, err := c.collect(place.address, []uint32{uint32(os.Geteuid())})
	other, isOther := errors.AsType[rpc.OtherRelease](err)
	switch {
	case err == nil:
		return finding{status: &status}
	case len(status.Mounts) > 0:
		status.LackDaemon(place.dir, err)
		return finding{&status, fmt.Errorf("the figures of the cache in %s are missing: %s", given, status.Cache.Fault)}
	case isOther:
		return finding{err: keeper.OtherDaemonError{Dir: given, Daemon: other}}
	case rpc.IsAbsence(err):
		return finding{}
	}
	return finding{err: incomplete(fmt.Errorf("cannot reach its daemon: %w", err))}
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
		isSame := func(k control.MountStatus) bool { return k.Point == m.Point && k.Origin == m.Origin }
		if !slices.ContainsFunc(known, isSame) {
			statuses[at].Mounts = append(statuses[at].Mounts, m)
		}
	}
	return statuses
}
