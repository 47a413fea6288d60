package process

import (
	"os"
	"runtime/pprof"
)

const profileVariable = "STAGEFS_PROFILE"

// StartProfile writes CPU and heap profiles of the process's life if STAGEFS_PROFILE names a
// file. The suffix is added to that name.
func StartProfile(suffix string) (stop func()) {
	path := os.Getenv(profileVariable)
	if path == "" {
		return func() {}
	}
	path += suffix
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
