package proc

import (
	"strings"

	"github.com/moby/sys/mountinfo"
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
