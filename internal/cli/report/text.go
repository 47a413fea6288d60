package report

import (
	"fmt"
	"io"
	"strings"

	"stagefs/internal/service/control"
)

// Text writes each cache with its mounts, for people.
func Text(w io.Writer, statuses []control.Status) error {
	var p page
	if len(statuses) == 0 {
		p.WriteString("Nothing is mounted.\n")
	}
	for _, s := range statuses {
		p.cache(s.Cache, s.Daemon)
		for _, m := range s.Mounts {
			p.mount(m)
		}
		p.trees(s.Trees)
		if s.Path != nil {
			p.path(*s.Path)
		}
	}
	_, err := io.WriteString(w, p.String())
	return err
}

// Contents writes what a cache holds, as seen without a mount: by origin, or under one path.
func Contents(w io.Writer, s control.Status) error {
	var p page
	if s.Path != nil {
		p.path(*s.Path)
	} else {
		p.WriteString("Nothing is mounted.\n")
	}
	if len(s.Origins) > 0 {
		p.heading("Cached in", s.Cache.Dir)
	}
	for _, origin := range s.Origins {
		fmt.Fprintf(&p, "  %9s  %15s  %s\n", Size(origin.CachedBytes), Count(origin.CachedFiles, "file"), printable(origin.Path))
	}
	p.trees(s.Trees)
	_, err := io.WriteString(w, p.String())
	return err
}

type page struct{ strings.Builder }

func (p *page) heading(kind string, path control.Path) {
	if p.Len() > 0 {
		p.WriteString("\n")
	}
	fmt.Fprintf(p, "%s %s\n", kind, printable(path))
}

func (p *page) row(name string, parts ...string) {
	fmt.Fprintf(p, "  %-10s %s\n", name, strings.Join(parts, ", "))
}

// note is a row that matters only when something has happened.
func (p *page) note(name string, n int64, text string) {
	if n > 0 {
		p.row(name, text)
	}
}

func (p *page) cache(c control.CacheStatus, d control.DaemonStatus) {
	p.heading("Cache", c.Dir)
	p.row("used", fmt.Sprintf("%s of %s (%s)", Size(c.UsedBytes), Size(c.LimitBytes), percent(c.UsedBytes, c.LimitBytes)),
		Count(c.Files, "file"), Count(c.Evictions, "eviction"))
	p.note("filling", c.Fills+c.ReservedBytes, Count(c.Fills, "chunk")+", "+Size(c.ReservedBytes)+" reserved")
	p.note("scratch", c.ScratchBytes, Size(c.ScratchBytes)+" reserved, outside the limit")
	if c.Fault != "" {
		p.row("fault", printable(c.Fault)+"; reads go to the origin")
	}
	if d.PID == 0 {
		p.row("daemon", "not running")
	} else {
		p.row("daemon", fmt.Sprint("process ", d.PID), "version "+printable(d.Version))
	}
}

func (p *page) mount(m control.MountStatus) {
	point := m.Point
	if point == "" {
		point = "(made by another program)"
	}
	if s := m.Scratch; s != nil {
		p.heading("Scratch", point)
		p.row("used", partOfScratch(s.UsedBytes, s), "peak "+Size(s.PeakBytes))
		p.note("refused", s.Refusals, Count(s.Refusals, "call")+" at the limit; ask for more with --scratch")
		p.server(m)
		p.lostWrites(m)
		return
	}
	p.heading("Mount", point)
	p.row("origin", originParts(m)...)
	p.server(m)
	p.row("reads", "hit rate "+percent(m.HitBytes, m.HitBytes+m.MissBytes),
		Size(m.HitBytes)+" from the cache", Size(m.FetchedBytes)+" fetched")
	p.row("waits", waited(m))
	p.note("not kept", m.BypassBytes, Size(m.BypassBytes)+", for want of room; see --cache-size")
	p.note("written", m.WrittenBytes, Size(m.WrittenBytes))
	p.row("files", Count(m.Opens, "open"), fmt.Sprint(m.OpenFiles, " open now"))
	p.note("links", m.EscapingLinks, Count(m.EscapingLinks, "symbolic link")+" led out of the cache")
	p.share(m.Share)
	p.note("survived", m.Outages+m.Takeovers, Count(m.Outages, "outage")+", "+Count(m.Takeovers, "takeover"))
	p.note("stale", m.StaleAnswers, Count(m.StaleAnswers, "answer")+" from the cache while the origin was down")
	p.note("discarded", m.SavesDiscarded, Count(m.SavesDiscarded, "save"))
	for _, failure := range m.SaveErrors {
		p.row("failed", PrintableMessage(failure))
	}
	p.lostWrites(m)
	for _, kept := range m.Kept {
		p.row("kept", "the version before a save that may be incomplete; restore it with "+restoreCommand(kept))
	}
}

func (p *page) server(m control.MountStatus) {
	var owner []string
	if m.Job != "" {
		owner = append(owner, "job "+printable(m.Job))
	}
	if m.KeeperPID != 0 {
		owner = append(owner, fmt.Sprint("process ", m.KeeperPID))
	}
	p.note("kept by", int64(len(owner)), strings.Join(owner, ", "))
	process := fmt.Sprint("process ", m.ServerPID)
	if m.Silent {
		p.row("server", process, "not answering; these are the last figures that it reported")
	} else {
		p.row("server", process)
	}
}

func (p *page) lostWrites(m control.MountStatus) {
	p.note("lost", m.LostWrites, Count(m.LostWrites, "write")+" failed after the program had been told of success")
	for _, failure := range m.WriteErrors {
		p.row("failed", PrintableMessage(failure))
	}
}

func originParts(m control.MountStatus) []string {
	state := printable(m.OriginState)
	if m.OriginError != "" {
		state += " (" + printable(m.OriginError) + ")"
	}
	parts := []string{printable(m.Origin), state}
	if m.ReadOnly {
		parts = append(parts, "read-only")
	}
	if m.Passthrough {
		parts = append(parts, "passthrough")
	}
	return parts
}

func (p *page) path(s control.PathStatus) {
	p.heading("Path", s.Path)
	p.row("cached", Size(s.CachedBytes)+" in "+Count(s.CachedFiles, "file"))
	p.note("pinned", s.PinnedBytes, Size(s.PinnedBytes))
}
