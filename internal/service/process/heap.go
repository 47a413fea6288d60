package process

import (
	"runtime/debug"
	"runtime/metrics"
	"time"

	"stagefs/internal/base/await"
)

// KeepHeapSmall lets garbage grow by a fixed amount, not by a share of the heap. Nearly all of
// a large heap is the entries or nodes, which live on, and the memory is the job's. Nothing is
// collected until loaded is closed, since callers wait while the index or a journal is read.
// It never returns.
func KeepHeapSmall(loaded <-chan struct{}) {
	const slack, least, most = 24 << 20, 12, 400
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	debug.SetGCPercent(-1)
	await.Closed(10*time.Second, loaded)
	debug.SetGCPercent(most)
	time.Sleep(2 * time.Second)
	debug.FreeOSMemory()
	for percent := most; ; time.Sleep(250 * time.Millisecond) {
		metrics.Read(live)
		wanted := int(min(most, max(least, slack*100/(live[0].Value.Uint64()+1))))
		if wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
}
