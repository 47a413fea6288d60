package fs

import (
	"sync/atomic"
	"time"

	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/save"
)

// keepHouse does, once a second, what no request should have to wait for.
func (m *Mount) keepHouse() {
	const heartbeatRounds = int(save.Heartbeat / tidyEvery)
	h := m.handler
	ticker := time.NewTicker(tidyEvery)
	defer ticker.Stop()
	var busy, pruning atomic.Bool // with work that may wait for the origin
	for round := 1; ; round++ {
		select {
		case <-h.stopping:
			return
		case <-ticker.C:
		}
		h.lock.Do(h.tidyLocked)
		if h.policy.ForgetsNodes() {
			h.forgetNodes(&pruning)
		}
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

// forgetNodes keeps the table of nodes, and the kernel's share in it, within their budget.
func (h *handler) forgetNodes(pruning *atomic.Bool) {
	var surplus []inode.Surplus
	h.lock.Do(func() { surplus = h.nodes.Sweep(int(h.config.Cache.State().Files), h.isCachedLocked) })
	if len(surplus) > 0 && pruning.CompareAndSwap(false, true) {
		go func() {
			defer pruning.Store(false)
			h.kernel.Prune(surplus)
		}()
	}
}

func (h *handler) isCachedLocked(n *inode.Node) bool {
	path, exists := h.paths.AbsoluteOfLocked(n)
	return exists && h.config.Cache.Has(path, n.Version())
}

func (h *handler) tidyLocked() {
	h.retries.TidyLocked()
	h.changes.TidyLocked()
	h.paths.TidyLocked()
	h.nodes.Tidy()
	h.counts.Snapshot()
}
