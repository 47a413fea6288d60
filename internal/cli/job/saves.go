package job

import (
	"slices"
	"sync"
	"syscall"
	"time"

	"stagefs/internal/base/await"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/report"
)

// signalLimit is how long a slow mount can hold a signal back from the command.
const signalLimit = 100 * time.Millisecond

// signalled tells the mounts of a signal that may make a program abandon a save. They should
// hear of it before the command does, whose handler may start a new save.
func (s *stage) signalled(number syscall.Signal) {
	if !supervisor.Interrupts(number) {
		return
	}
	s.ending.Signalled = true
	if s.outputs != nil {
		s.outputs.signalled(number)
	}
	var told sync.WaitGroup
	for _, m := range s.mounts {
		if m.spec.KeepPrevious {
			told.Go(m.signalled)
		}
	}
	s.notices.Go(told.Wait)
	await.AtMost(signalLimit, told.Wait)
}

func (m mount) signalled() {
	if err := m.keeper.JobSignalled(); err != nil {
		m.missedSignal.Store(true)
	}
}

// settle waits for the mount's saves, and then lets the files that they replaced go if all went well.
func (m mount) settle(ending report.Ending) error {
	if err := m.keeper.Settle(); err != nil {
		return err
	}
	if m.spec.KeepPrevious && ending.Succeeded && !m.missedSignal.Load() {
		_ = m.keeper.JobSucceeded() // After a failure the replaced files stay, and the summary names them.
	}
	return nil
}

// exitStatusAfterSaves turns a success into 1 if a mount has lost data.
func exitStatusAfterSaves(status int, outcomes []report.Outcome) int {
	lostData := func(o report.Outcome) bool { return o.LostWrites > 0 || o.SavesDiscarded > 0 }
	if status == 0 && slices.ContainsFunc(outcomes, lostData) {
		return 1
	}
	return status
}
