package proc

import (
	"os"
	"path"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
)

// Census is who has processes on the node.
type Census struct {
	Users     map[uint32]bool // by real uid
	SlurmJobs map[string]bool // the ids of the jobs that have a step
}

// TakeCensus looks at every process. It fails if /proc is not that of our PID namespace.
func TakeCensus() (census Census, ok bool) {
	census = Census{Users: map[uint32]bool{}, SlurmJobs: map[string]bool{}}
	for _, pid := range numbersIn("/proc") {
		status := Thread(pid).read("status")
		uid, _, found := strings.Cut(field(status, "Uid"), "\t")
		if !found {
			continue
		}
		census.Users[uint32(number(uid, 10))] = true
		if uid == "0" && strings.HasPrefix(status, "Name:\tslurmstepd\n") {
			// Its title is "slurmstepd: [JOB.STEP]".
			_, step, _ := strings.Cut(strings.Join(Arguments(pid), " "), "[")
			job, _, _ := strings.Cut(step, ".")
			census.SlurmJobs[job] = true
		}
	}
	return census, showsOurIDs()
}

// InitMounts lists what the node's first process has mounted on point. It fails under hidepid.
func InitMounts(point string) (all []*mountinfo.Info, ok bool) {
	table := Thread(1).read("mountinfo")
	all, err := mountinfo.GetMountsFromReader(strings.NewReader(table), func(m *mountinfo.Info) (skip, stop bool) {
		return m.Mountpoint != point, false
	})
	return all, table != "" && err == nil
}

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

// SysctlIs tells whether a kernel setting, such as user.max_user_namespaces, exists and has that value.
func SysctlIs(name string, value int) bool {
	files, err := procfs.NewDefaultFS()
	if err != nil {
		return false
	}
	values, err := files.SysctlInts(name)
	return err == nil && len(values) == 1 && values[0] == value
}
