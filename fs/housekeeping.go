package fs

import (
	"sync/atomic"
	"time"

	"stagefs/fs/internal/atomicsave"
)

// keepHouse does, once a second, what no request should have to wait for.
func (m *Mount) keepHouse() {
	const heartbeatRounds = int(atomicsave.Heartbeat / time.Second)
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var busy atomic.Bool // with work that may wait for the origin
	for round := 1; ; round++ {
		select {
		case <-m.stopping:
			return
		case <-ticker.C:
		}
		m.lock.Do(m.tidyLocked)
		if round%heartbeatRounds == 0 {
			m.lock.Do(m.saver.temps.heartbeatLocked)
			m.lock.Do(m.nodes.Negative.Tidy)
		}
		if busy.CompareAndSwap(false, true) {
			m.background(func() {
				defer busy.Store(false)
				m.backups.judge(func(backup atomicsave.Backup) atomicsave.Fate { return backup.WhileRunning(time.Now()) })
			})
		}
		m.lock.Do(func() { m.lock.After(m.records.Compact()) })
	}
}

func (m *Mount) tidyLocked() {
	m.retries.tidyLocked()
	m.inFlight.tidyLocked()
	m.paths.workDirs.tidy()
	m.nodes.Tidy()
	if m.policy.ForgetsNodes() {
		m.nodes.Sweep(int(m.cache.State().Files))
	}
	m.counts.Snapshot()
}
