package process

import (
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// leastProcessors is enough to keep two cores busy. More cores bring more of their own.
	leastProcessors = 8
	// coresCheck is how often the runtime itself would look for a change of cores.
	coresCheck = time.Second
)

// KeepSpareProcessors is for a process whose goroutines keep blocking in system calls. Each such call
// holds one of Go's processors until the runtime notices, so with only one for each core, the cores
// idle while goroutines are ready. It never returns.
//
// Setting their number stops the runtime from following the process's cores, and a step's server
// gains cores as tasks join. So that is done here.
func KeepSpareProcessors() {
	for known := -1; ; time.Sleep(coresCheck) {
		var cores unix.CPUSet
		_ = unix.SchedGetaffinity(os.Getpid(), &cores)
		if cores.Count() == known {
			continue
		}
		known = cores.Count()
		runtime.SetDefaultGOMAXPROCS()
		if runtime.GOMAXPROCS(0) < leastProcessors {
			runtime.GOMAXPROCS(leastProcessors)
		}
	}
}
