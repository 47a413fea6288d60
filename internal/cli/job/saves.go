package job

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/report"
)

// signalled tells the mounts of a signal that may make a program abandon a save.
func (s *stage) signalled(number syscall.Signal) {
	if !supervisor.Interrupts(number) {
		return
	}
	s.ending.Signalled = true
	if s.outputs != nil {
		s.outputs.signalled(number)
	}
	at := time.Now()
	for _, m := range s.mounts {
		if m.spec.KeepPrevious {
			s.notices.Go(func() { m.signalled(at) })
		}
	}
}

func (m mount) signalled(at time.Time) {
	if err := m.keeper.JobSignalled(at); err != nil {
		m.missedSignal.Store(true)
	}
}

// settle waits for the mount's saves, and then tells it how the job ended.
func (m mount) settle(ending report.Ending) error {
	if err := m.keeper.Settle(); err != nil {
		return err
	}
	if m.spec.KeepPrevious {
		// A mount that does not hear of it keeps the replaced files, and the summary names them.
		_ = m.keeper.JobEnded(cmp.Or(ending.At, time.Now()), ending.Succeeded && !m.missedSignal.Load())
	}
	return nil
}

// exitStatusAfterSaves turns a success into 1 if data was lost, and the command may not have heard of it.
func exitStatusAfterSaves(status int, outcomes []report.Outcome) int {
	lostData := func(o report.Outcome) bool { return o.DamagedFiles > 0 || o.MayHaveUnsavedFiles() }
	if status == 0 && slices.ContainsFunc(outcomes, lostData) {
		return 1
	}
	return status
}
