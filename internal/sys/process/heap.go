package process

import (
	"runtime/debug"
	"runtime/metrics"
	"time"

	"stagefs/internal/sys/await"
)

const (
	// The garbage that a heap may have is a slack, but within these percentages of the rest.
	leastGarbage, mostGarbage = 6, 400
	// busySlack is for a process that moves a job's data, and so makes much garbage.
	busySlack = 16 << 20
	// quietSlack is for one that only keeps accounts.
	quietSlack = 8 << 20

	// loadLimit is how long nothing is collected for the sake of a quick start.
	loadLimit = 10 * time.Second
	// startTime is how long after the load its garbage goes back to the kernel. That slows callers.
	startTime = 2 * time.Second
	// adjustEvery is short enough for a heap not to double meanwhile.
	adjustEvery = 250 * time.Millisecond
)

// KeepHeapSmall lets garbage grow by a fixed amount, not by a share of the heap. Nearly all of
// a large heap is the entries or nodes, which live on, and the memory is the job's. Nothing is
// collected until loaded is closed, since callers wait while the index or a journal is read.
// It never returns.
func KeepHeapSmall(loaded <-chan struct{}) { keepHeapWithin(busySlack, loaded) }

// KeepQuietHeapSmall is [KeepHeapSmall] for a process that handles no file data.
func KeepQuietHeapSmall(loaded <-chan struct{}) { keepHeapWithin(quietSlack, loaded) }

func keepHeapWithin(slack uint64, loaded <-chan struct{}) {
	debug.SetGCPercent(-1)
	await.Closed(loadLimit, loaded)
	time.AfterFunc(startTime, debug.FreeOSMemory)
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}}
	for percent := -1; ; time.Sleep(adjustEvery) {
		metrics.Read(heap)
		live := heap[0].Value.Uint64()
		if live == 0 { // Nothing has been collected yet.
			live = heap[1].Value.Uint64()
		}
		wanted := int(min(mostGarbage, max(leastGarbage, slack*100/(live+1))))
		if wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
}
