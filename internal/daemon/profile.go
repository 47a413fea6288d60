package daemon

import (
	"os"
	"runtime/pprof"
)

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
