package fs

import (
	"slices"
	"time"
)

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

	StaleAnswers int64    // given past the TTL, because the origin was down
	LostWrites   int64    // errors that came after the write had returned
	WriteErrors  []string // the last few of those, each with its file and cause
	DamagedFiles int64    // files that have lost data, of which no call but close has told
	Kept         []Kept

	Waited      time.Duration // for which some program was waiting for the origin
	LinkTargets []string      // the first few places that EscapingLinks led to
}

// Kept is a file that a save replaced, and that stays because the save may have been cut short.
type Kept struct {
	Path, Previous string // absolute, on the origin
}

// Stats does not wait for the origin.
func (m *Mount) Stats() Stats {
	c := m.counts
	s := Stats{
		OriginDown: m.origin.Trouble(), Opens: c.opens.Load(), HitBytes: c.Hit.Load(), MissBytes: c.Miss.Load(),
		FetchedBytes: c.Fetched.Load(), BypassBytes: c.Bypassed.Load(), WrittenBytes: c.written.Load(),
		Changes: c.changes.Load(), Rechecks: m.nodes.Rechecks.Load(), EscapingLinks: c.escapingLinks.Load(),
		Outages: c.earlierOutages.Load() + m.origin.Outages(), Takeovers: c.takeovers.Load(),
		SavesDiscarded: c.savesDiscarded.Load(), ScratchPeak: c.scratchPeak.Load(), ScratchRefusals: c.scratchRefusals.Load(),
		StaleAnswers: c.staleAnswers.Load(), LostWrites: c.lostWrites.Load(),
		Waited: time.Duration(c.earlierWaits.Load()) + m.origin.Waits.Total(),
	}
	if m.config.Scratch != nil {
		s.ScratchUsed = m.config.Scratch.Used()
	}
	m.lock.Do(func() {
		s.Passthrough = m.passthrough.enabled
		s.OpenFiles = int64(len(m.files.handles.byID))
		s.SaveErrors = slices.Clone(c.saveErrors)
		s.WriteErrors = slices.Clone(c.writeErrors)
		s.LinkTargets = slices.Clone(c.linkTargets)
		s.DamagedFiles = int64(len(c.losses))
		s.Kept = m.backups.keptLocked()
	})
	return s
}
