package fs

import (
	"stagefs/fs/internal/save"
	"stagefs/internal/service/control"
)

// maxKeptListed keeps a mount's figures within one control message. The log names every file.
const maxKeptListed = 100

// Status is the mount's state, and its counts since it was made. The caller adds what only it knows,
// such as the mount point. It does not wait for the origin.
func (m *Mount) Status() control.MountStatus {
	h := m.handler
	s := control.MountStatus{Origin: control.Path(h.config.OriginPath), OriginState: control.OriginUp, ReadOnly: h.config.ReadOnly}
	if trouble := h.origin.Trouble(); trouble != nil {
		s.OriginState = control.OriginDown
		s.OriginError = trouble.Error()
	}
	if scratch := h.config.Scratch; scratch != nil {
		s.Scratch = &control.ScratchStatus{
			LimitBytes: scratch.Size(), UsedBytes: scratch.Used(),
			PeakBytes: h.counts.ScratchPeak.Load(), Refusals: h.counts.ScratchRefusals.Load(),
		}
	}
	var kept []save.KeptFile
	h.lock.Do(func() {
		h.counts.FillLocked(&s)
		s.Passthrough = h.files.MayPassThroughLocked()
		s.OpenFiles = int64(h.files.CountLocked())
		kept = h.saves.KeptLocked()
	})
	for _, file := range kept[:min(len(kept), maxKeptListed)] {
		s.Kept = append(s.Kept, control.KeptFile{Path: control.Path(file.Path), Previous: control.Path(file.Previous)})
	}
	return s
}
