package job

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/job/trees"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// addNetworkMounts adds the origins of --auto. Nothing that is wrong with one of them stops the job.
func (p *plan) addNetworkMounts(table mounts.Table) {
	candidates := slices.DeleteFunc(table.Network(), func(m mounts.Info) bool {
		return slices.ContainsFunc(p.wanted, func(named config.Origin) bool { return mounts.Within(m.Point, named.Path) })
	})
	problems := make([]error, len(candidates))
	var probes sync.WaitGroup
	for i, m := range candidates {
		probes.Go(func() { problems[i] = p.checkNetworkMount(m.Point, table) })
	}
	probes.Wait()
	for i, m := range candidates {
		switch problem := problems[i]; {
		case errors.Is(problem, unix.EACCES), errors.Is(problem, unix.ENOTDIR): // The job has no directory to read there.
		case problem != nil:
			p.warn(fmt.Sprintf("--auto skips %q: %v", m.Point, problem))
		default:
			p.names[m.Point] = m.Point
			p.automatic = append(p.automatic, m.Point)
			p.wanted = append(p.wanted, config.Origin{Path: m.Point, ReadOnly: p.Settings.ReadOnly})
		}
	}
	if len(table.Network()) == 0 && len(table.Stagefs()) == 0 {
		p.warn("--auto found no network mount. Name an automounted directory as an origin to have it mounted")
	}
}

func (p *plan) checkNetworkMount(point string, table mounts.Table) error {
	if mounts.Within(p.Settings.CacheDir, point) {
		return errors.New("it holds the cache directory. Name directories in it as origins, or choose another --cache-dir")
	}
	for _, ours := range table.Ours() {
		if mounts.Within(ours.Point, point) {
			return fmt.Errorf("it holds the stagefs mount %q", ours.Point)
		}
	}
	if hangs(point) {
		return fmt.Errorf("%w in %v", errand.ErrLate, lookLimit)
	}
	return errand.Do(lookLimit, nil, func() error { return unix.Statfs(point+"/.", new(unix.Statfs_t)) })
}

// hangs also looks up a name that no client can have cached, since BeeGFS and Lustre may answer statfs by themselves.
func hangs(point string) bool {
	return errors.Is(errand.StatFS(lookLimit, "stat", point+"/.", point+"/stagefs-"+rand.Text()), errand.ErrLate)
}

// fewRequests is more than a search of PATH or a look at the mount table makes of a mount.
const fewRequests = 100

// wentUnused picks the mounts that nobody named, and that the summary has nothing to say about.
func (p *plan) wentUnused(o report.Outcome) bool {
	idle := o.Opens == 0 && o.HitBytes+o.MissBytes == 0 && o.Changes == 0 && o.Outages == 0
	idle = idle && (o.Usage == nil || o.Usage.Serial.Requests < fewRequests)
	origin := string(o.Spec.Origin)
	unnamed := slices.Contains(p.automatic, origin) || p.outputs.holds(origin) && p.names[origin] == ""
	unnamed = unnamed || slices.ContainsFunc(p.trees, func(t trees.Tree) bool { return t.Source == origin })
	return idle && o.Err == nil && o.Unsettled == nil && unnamed
}
