package daemon

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"runtime/pprof"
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

// startProfile writes CPU and heap profiles of the daemon's life, if STAGEFS_PROFILE names a file.
func startProfile() (stop func()) {
	path := os.Getenv("STAGEFS_PROFILE")
	cpu, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil || pprof.StartCPUProfile(cpu) != nil {
		return func() {}
	}
	return func() {
		pprof.StopCPUProfile()
		_ = cpu.Close()
		if heap, err := os.OpenFile(path+".heap", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
			_ = pprof.WriteHeapProfile(heap)
			_ = heap.Close()
		}
	}
}
