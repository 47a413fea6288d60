package daemon

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// keepHeapSmall lets garbage grow by a fixed amount, not by a share of the heap. Nearly all of
// a large heap is the entries and nodes, which live on, and the memory is the job's.
func keepHeapSmall() {
	const slack, least, most = 24 << 20, 12, 400
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	debug.SetGCPercent(most)
	time.Sleep(2 * time.Second) // The index and the journals are read first, and callers are waiting.
	debug.FreeOSMemory()
	for percent := most; ; time.Sleep(250 * time.Millisecond) {
		metrics.Read(live)
		if now := int(min(most, max(least, slack*100/(live[0].Value.Uint64()+1)))); now != percent {
			percent = now
			debug.SetGCPercent(percent)
		}
	}
}
