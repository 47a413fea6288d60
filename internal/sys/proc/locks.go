package proc

import (
	"fmt"
	"os"
	"strings"
)

// KernelHoldsLock tells whether this kernel itself keeps a lock that we took through file. It keeps
// none for a FUSE file system that passes locks on to its server. Before Linux 4.1 it does not say.
func KernelHoldsLock(file *os.File) bool {
	info, _ := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", file.Fd()))
	return strings.Contains(string(info), "\nlock:")
}
