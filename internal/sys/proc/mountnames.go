package proc

import (
	"os"
	"path"
)

// NamesOfMounts has the last name of every mount point, and of every source of a bind mount, in
// the mount namespaces of all the processes that can be seen.
func NamesOfMounts() map[string]bool {
	names, seen := map[string]bool{}, map[string]bool{}
	for _, pid := range numbersIn("/proc") {
		process := Thread(pid)
		if process.isKernels() {
			continue
		}
		namespace, err := os.Readlink(process.file("ns/mnt"))
		if err == nil && seen[namespace] {
			continue
		}
		for _, mount := range process.mounts(nil) {
			seen[namespace] = true
			names[path.Base(mount.Mountpoint)] = true
			names[path.Base(mount.Root)] = true
		}
	}
	return names
}

// isKernels reports whether it is a kernel thread, which has no memory of its own.
func (t Thread) isKernels() bool { return field(t.read("status"), "VmSize") == "" }
