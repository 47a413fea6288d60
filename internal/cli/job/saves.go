package job

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/report"

	"golang.org/x/sys/unix"
)

// signalled tells the mounts of a signal that may make a program abandon a save.
func (s *stage) signalled(number syscall.Signal) {
	if !supervisor.Interrupts(number) {
		return
	}
	s.ending.Signalled = true
	if number == unix.SIGTERM {
		s.terminated.Store(true)
	}
	at := time.Now()
	if s.mirror != nil {
		s.mirror.Signalled(at)
	}
	for _, m := range s.mounts {
		s.notices.Go(func() { m.signalled(at) })
	}
	if s.host != nil {
		s.notices.Go(func() { s.host.signalled(at) })
	}
}

func (m mount) signalled(at time.Time) {
	if m.spec.KeepPrevious && m.keeper.JobSignalled(at) != nil {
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

// checkSaves waits for the saves of one task of a step, and reports on the writable mounts, which go on.
// They hear of a task's failure at once, and of the step's success only from the last.
func (s *stage) checkSaves(ending report.Ending) []report.Outcome {
	outcomes := make([]report.Outcome, len(s.mounts))
	s.eachMount(func(i int, m mount) {
		o := &outcomes[i]
		o.Spec, o.Ending = m.spec, ending
		if m.spec.ReadOnly || m.spec.Elastic {
			return
		}
		if ending.Succeeded {
			o.Unsettled = m.keeper.Settle()
		} else {
			o.Unsettled = m.settle(ending)
		}
		o.MountStatus, o.Err = m.keeper.Figures()
	})
	return slices.DeleteFunc(outcomes, isLayer)
}

// lostData tells whether data was lost, and the command may not have heard of it.
func lostData(o report.Outcome) bool { return o.DamagedFiles > 0 || o.MayHaveUnsavedFiles() }
