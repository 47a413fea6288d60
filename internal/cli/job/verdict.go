package job

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"stagefs/internal/cli/gain"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// largeFile is the size from which the time to stage a file is the link's, and not its round trips'.
const largeFile = 4 << 20

// course is how a job went, for the verdict and for a faster command line.
type course struct {
	origins  []report.Outcome
	outputs  *report.StagedOut // nil unless it staged out
	lasted   time.Duration     // the command
	overhead time.Duration     // the rest of run
}

// judge gives the summary's verdict, or nothing if a part of the job's reading went unseen.
func (p *plan) judge(s *stage, c course) []string {
	unseen := slices.ContainsFunc(c.origins, func(o report.Outcome) bool { return o.Usage == nil || o.Outages > 0 })
	lent := slices.ContainsFunc(s.cached, func(c cachedOrigin) bool { return c.Borrowed || c.Tree != nil && c.Tree.Lent })
	if unseen || lent || !s.cachesAny() && c.outputs == nil {
		return nil
	}
	verdict, _ := errand.Run(lookLimit, nil, func() ([]string, error) {
		links := newLinks(p.Settings.CacheDir)
		defer links.save()
		balance := balanceOf(s, c, links)
		return []string{balance.Verdict()}, nil
	})
	return verdict
}

func balanceOf(s *stage, c course, links *links) (balance gain.Balance) {
	balance.AddOverhead(c.overhead)
	for _, o := range c.origins {
		waited := time.Duration(o.WaitedSeconds * float64(time.Second))
		balance.AddMount(*o.Usage, waited, links.to(string(o.Spec.Origin), o.Usage.RoundTrip, o.Usage.Rate))
	}
	for _, cached := range s.cached {
		if t := cached.Tree; t != nil {
			var rate float64
			if t.Fetched >= max(1, t.Files)*largeFile {
				rate = float64(t.Fetched) / t.Took.Seconds()
			}
			balance.AddTree(t.Files, t.Bytes, links.to(t.Source, t.RoundTrip, rate))
		}
	}
	if out := c.outputs; out != nil {
		balance.AddOutputs(out.Files, out.Bytes, links.to(out.Destination, out.RoundTrip, 0))
	}
	return balance
}

// links describes the ways to a job's origins, with the rates that earlier jobs on the node have measured.
type links struct {
	cacheDir        string
	table           mounts.Table
	known, measured cachedir.Rates
}

func newLinks(cacheDir string) *links {
	table, _ := mounts.Read()
	return &links{cacheDir: cacheDir, table: table, known: cachedir.ReadRates(cacheDir), measured: cachedir.Rates{}}
}

// to takes the rate that this job has measured, or zero.
func (l *links) to(path string, roundTrip time.Duration, rate float64) gain.Link {
	holder := l.table.Holder(path)
	if rate > 0 {
		l.measured[holder.Point] = rate
	}
	return gain.Link{RoundTrip: roundTrip, Rate: cmp.Or(rate, l.known[holder.Point]), Window: gain.Window(holder)}
}

func (l *links) save() {
	if len(l.measured) > 0 {
		maps.Copy(l.known, l.measured)
		_ = l.known.Save(l.cacheDir)
	}
}

// tallyOf says what the mount of an origin is to keep track of for the summary.
func (p *plan) tallyOf(origin string) *control.TallySpec {
	if p.Settings.Quiet {
		return nil
	}
	table, _ := mounts.Read() // Resolving the origin may have set off an automount.
	return gain.Tally(table.Holder(origin))
}
