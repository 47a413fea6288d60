package fs

import (
	"maps"
	"time"

	"stagefs/fs/internal/process"
)

// spareNodes is how many nodes that the kernel has forgotten are kept, beyond one for each cached file.
const spareNodes = 200_000

func (m *Mount) keepHouse() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for round := 1; ; round++ {
		select {
		case <-m.stopping:
			return
		case <-ticker.C:
		}
		budget := spareNodes + int(m.config.Cache.Stats().Files)
		m.locked(func() {
			now := m.now()
			maps.DeleteFunc(m.retrying, func(_ process.Thread, r refusal) bool { return now-r.when > retryWindow })
			maps.DeleteFunc(m.retired, func(_ uint64, when instant) bool { return now-when > retryWindow })
			maps.DeleteFunc(m.young, func(_ *node, seen instant) bool { return now-seen > settleTime })
			if round%30 == 0 {
				maps.DeleteFunc(m.absent, func(_ place, until instant) bool { return until < now })
			}
			if round%int(heartbeat/time.Second) == 0 {
				m.touchSiblings()
			}
			m.closeIdle()
			m.sweep(budget)
			m.recordCounts()
			m.check(m.journal.Compact(m.snapshot))
		})
	}
}

// sweep drops nodes that only we remember, first those of files that were never read.
// Scratch keeps all of its nodes, since they are its accounts.
func (m *Mount) sweep(budget int) {
	if m.nodes.Len() <= max(budget, m.nextSweep) || m.config.Scratch != nil || m.prefetching.Load() > 0 {
		return
	}
	for _, evenRead := range []bool{false, true} {
		for n := range m.nodes.All() {
			if m.nodes.Len() <= budget-spareNodes/4 {
				break
			}
			if n != m.root && n.lookups == 0 && n.file == nil && !n.is(pinned|claimed) &&
				(n.dir == nil || n.dir.empty()) && (evenRead || n.reader == nobody) {
				m.retire(n)
			}
		}
	}
	m.nextSweep = m.nodes.Len() + m.nodes.Len()/8 // The kernel may be holding the rest.
}
