package proc

import (
	"strings"

	"golang.org/x/sys/unix"
)

// Killed reports whether a process will never run its own code again. It may still have its sockets
// and locks: a thread of it may be stuck, and a version 1 cgroup holds SIGKILL back while it is frozen.
func Killed(pid int) bool {
	if state := StateOf(pid); state == Lingering || state == Zombie {
		return true
	}
	pending := number(field(Thread(pid).read("status"), "ShdPnd"), 16)
	return pending&(1<<(unix.SIGKILL-1)) != 0
}

// Switches returns a count that grows whenever a thread of a process has run. It reports false if
// one wants to run now, or if the process cannot be seen. Nothing else tells a frozen process from
// one that is short of processor time, under both versions of cgroups.
func Switches(pid int) (switches uint64, asleep bool) {
	for _, id := range ThreadsOf(pid) {
		status := Thread(id).read("status")
		if strings.HasPrefix(field(status, "State"), "R") {
			return 0, false
		}
		switches += number(field(status, "voluntary_ctxt_switches"), 10)
		switches += number(field(status, "nonvoluntary_ctxt_switches"), 10)
	}
	return switches, switches > 0
}
