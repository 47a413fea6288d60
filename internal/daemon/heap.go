package daemon

import (
	"runtime/debug"
	"runtime/metrics"
	"time"

	"stagefs/internal/await"
)

// keepHeapSmall lets garbage grow by a fixed amount, not by a share of the heap. Nearly all of
// a large heap is the entries and nodes, which live on, and the memory is the job's.
func keepHeapSmall(indexRead <-chan struct{}) {
	const slack, least, most = 24 << 20, 12, 400
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	// The index and then the journals are read first, and callers are waiting.
	debug.SetGCPercent(-1)
	await.AtMost(10*time.Second, func() { <-indexRead })
	debug.SetGCPercent(most)
	time.Sleep(2 * time.Second)
	debug.FreeOSMemory()
	for percent := most; ; time.Sleep(250 * time.Millisecond) {
		metrics.Read(live)
		if now := int(min(most, max(least, slack*100/(live[0].Value.Uint64()+1)))); now != percent {
			percent = now
			debug.SetGCPercent(percent)
		}
	}
}
