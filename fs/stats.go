package fs

import (
	"slices"
	"time"

	"stagefs/internal/service/control"
)

// Status is the mount's state, and its counts since it was made. The caller adds what only it knows,
// such as the mount point. It does not wait for the origin.
func (m *Mount) Status() control.MountStatus {
	c := m.counts
	s := control.MountStatus{
		Origin: control.Path(m.config.OriginPath), OriginState: control.OriginUp, ReadOnly: m.config.ReadOnly,
		Opens: c.opens.Load(), HitBytes: c.Hit.Load(), MissBytes: c.Miss.Load(),
		FetchedBytes: c.Fetched.Load(), BypassBytes: c.Bypassed.Load(), WrittenBytes: c.written.Load(),
		Changes: c.changes.Load(), Rechecks: m.nodes.Rechecks.Load(), EscapingLinks: c.escapingLinks.Load(),
		Outages: c.earlierOutages.Load() + m.origin.Outages(), Takeovers: c.takeovers.Load(),
		SavesDiscarded: c.savesDiscarded.Load(), StaleAnswers: c.staleAnswers.Load(), LostWrites: c.lostWrites.Load(),
		WaitedSeconds: (time.Duration(c.earlierWaits.Load()) + m.origin.Waits.Total()).Seconds(),
	}
	if trouble := m.origin.Trouble(); trouble != nil {
		s.OriginState = control.OriginDown
		s.OriginError = trouble.Error()
	}
	if scratch := m.config.Scratch; scratch != nil {
		s.Scratch = &control.ScratchStatus{
			LimitBytes: scratch.Size(), UsedBytes: scratch.Used(), PeakBytes: c.scratchPeak.Load(), Refusals: c.scratchRefusals.Load(),
		}
	}
	m.lock.Do(func() {
		s.Passthrough = m.passthrough.enabled
		s.OpenFiles = int64(len(m.files.handles.byID))
		s.SaveErrors = slices.Clone(c.saveErrors)
		s.WriteErrors = slices.Clone(c.writeErrors)
		s.DamagedFiles = int64(len(c.losses))
		s.Kept = m.backups.keptLocked()
		for _, target := range c.linkTargets {
			s.LinkTargets = append(s.LinkTargets, control.Path(target))
		}
	})
	return s
}
