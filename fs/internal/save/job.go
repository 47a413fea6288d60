package save

import (
	"time"

	"golang.org/x/sys/unix"

	"stagefs/fs/internal/request"
	"stagefs/internal/origin"
	"stagefs/internal/sys/await"
)

// JobSignalled marks the saves that a signal at that time may have cut short.
func (s *Table) JobSignalled(at time.Time) {
	s.lock.Do(func() {
		for n := range s.saves.pending() {
			s.saves.update(n, func(save *Save) { save.signalled(at) })
		}
	})
	s.backups.judge(func(backup backupRecord) fate { return backup.afterSignal(at) })
}

// JobEnded decides the backups by the way in which the job ended at that time.
func (s *Table) JobEnded(at time.Time, succeeded bool) { s.backups.endJob(at, succeeded) }

// MountEnded decides the saves and backups that are left. unmounted says that the kernel has let go.
func (s *Table) MountEnded(unmounted bool) {
	s.decidePending(unmounted)
	s.backups.mountEnded()
}

// decidePending decides the saves that are still pending.
func (s *Table) decidePending(unmounted bool) {
	var work []func()
	s.lock.Do(func() {
		for n, save := range s.saves.pending() {
			c, verdict := request.As(save.as), save.mountEnded(unmounted)
			work = append(work, func() {
				_ = s.paths.WithNameLock(c, n, func() error {
					s.carryOut(c, n, verdict, "the mount ended while the file was open")
					return nil
				})
			})
		}
	})
	await.AtMost(EndPatience, func() {
		for _, decide := range work {
			decide()
		}
	})
}

// RemoveOldBackups removes the backups of saves that the job has long outlived. It waits for the origin.
func (s *Table) RemoveOldBackups() {
	s.backups.judge(func(backup backupRecord) fate { return backup.whileRunning(time.Now()) })
}

// KeptLocked lists the backups that outlast the job, in the order of their paths.
func (s *Table) KeptLocked() []KeptFile { return s.backups.keptLocked() }

// HeartbeatLocked shows other nodes that this mount's saves are alive. Setting the access time moves the ctime.
func (s *Table) HeartbeatLocked() {
	now := origin.Change{Times: &[2]unix.Timespec{{Nsec: unix.UTIME_NOW}, {Nsec: unix.UTIME_OMIT}}}
	for n, save := range s.saves.pending() {
		s.noteLocked(n, save)
		if open := s.files.DescriptorLocked(n); open != nil {
			c := request.As(save.as).WithStale(true)
			go func() { _, _ = s.origin.SetAttr(c.Origin(), origin.Target{File: open}, now) }()
		}
	}
}
