package fs

import (
	"sync/atomic"
	"time"

	"stagefs/fs/internal/save"
)

// keepHouse does, once a second, what no request should have to wait for.
func (m *Mount) keepHouse() {
	const heartbeatRounds = int(save.Heartbeat / tidyEvery)
	h := m.handler
	ticker := time.NewTicker(tidyEvery)
	defer ticker.Stop()
	var busy atomic.Bool // with work that may wait for the origin
	for round := 1; ; round++ {
		select {
		case <-h.stopping:
			return
		case <-ticker.C:
		}
		h.lock.Do(h.tidyLocked)
		if round%heartbeatRounds == 0 {
			h.lock.Do(h.saves.HeartbeatLocked)
			h.lock.Do(h.nodes.Negative.Tidy)
		}
		if busy.CompareAndSwap(false, true) {
			go func() {
				defer busy.Store(false)
				h.saves.RemoveOldBackups()
			}()
		}
		h.lock.Do(func() { h.lock.After(m.records.Compact()) })
	}
}

func (h *handler) tidyLocked() {
	h.retries.TidyLocked()
	h.changes.TidyLocked()
	h.paths.TidyLocked()
	h.nodes.Tidy()
	if h.policy.ForgetsNodes() {
		h.nodes.Sweep(int(h.config.Cache.State().Files))
	}
	h.counts.Snapshot()
}
