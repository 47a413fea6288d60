package fs

import (
	"slices"
	"sync/atomic"

	"stagefs/cache"
)

// counts are a mount's figures. The journal carries them from daemon to daemon.
type counts struct {
	cache.Counters
	opens, written, changes, rechecks, escapingLinks atomic.Int64
	earlierOutages, takeovers, savesDiscarded        atomic.Int64
	scratchPeak, scratchRefusals                     atomic.Int64
}

// all lists them in the journal's order, to which new ones can only be appended.
func (c *counts) all() []*atomic.Int64 {
	return []*atomic.Int64{
		&c.Hit, &c.Miss, &c.Fetched, &c.Bypassed, &c.opens, &c.written, &c.changes, &c.rechecks, &c.escapingLinks,
		&c.earlierOutages, &c.takeovers, &c.savesDiscarded, &c.scratchPeak, &c.scratchRefusals,
	}
}

// Stats is a mount's state, and its counts since it was made.
type Stats struct {
	OriginDown  error // the cause of the present outage
	Passthrough bool
	OpenFiles   int64

	Opens                                     int64
	HitBytes, MissBytes                       int64
	FetchedBytes, BypassBytes, WrittenBytes   int64
	Changes, Rechecks, EscapingLinks          int64
	Outages, Takeovers, SavesDiscarded        int64
	SaveErrors                                []string
	ScratchUsed, ScratchPeak, ScratchRefusals int64
}

// Stats does not wait for the origin.
func (m *Mount) Stats() Stats {
	c := &m.counts
	s := Stats{
		OriginDown: m.origin.Down(), Opens: c.opens.Load(), HitBytes: c.Hit.Load(), MissBytes: c.Miss.Load(),
		FetchedBytes: c.Fetched.Load(), BypassBytes: c.Bypassed.Load(), WrittenBytes: c.written.Load(),
		Changes: c.changes.Load(), Rechecks: c.rechecks.Load(), EscapingLinks: c.escapingLinks.Load(),
		Outages: c.earlierOutages.Load() + m.origin.Outages(), Takeovers: c.takeovers.Load(),
		SavesDiscarded: c.savesDiscarded.Load(), ScratchPeak: c.scratchPeak.Load(), ScratchRefusals: c.scratchRefusals.Load(),
	}
	if m.config.Scratch != nil {
		s.ScratchUsed = m.config.Scratch.Used()
	}
	m.locked(func() {
		s.Passthrough, s.OpenFiles, s.SaveErrors = m.passthrough, int64(len(m.handles)), slices.Clone(m.saveErrors)
	})
	return s
}
