package proc

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// State says whether a process can be expected to answer.
type State int

// The states of a process.
const (
	Unseen    State = iota // it has been reaped, or it is in another PID namespace
	Runnable               // it runs, or waits for something
	Stopped                // by a signal, as when its job is suspended
	Lingering              // it has been killed, but a thread is still in the kernel and keeps its descriptors open
	Zombie                 // nothing of it runs
)

// StateOf looks at a process.
func StateOf(pid int) State {
	status := Thread(pid).read("status")
	state, _, _ := strings.Cut(field(status, "State"), " ")
	switch {
	case status == "":
		return Unseen
	case state == "T":
		return Stopped
	case field(status, "VmSize") != "": // An exiting process gives up its memory before it closes its files.
		return Runnable
	case state == "Z" && field(status, "Threads") == "1":
		return Zombie
	}
	return Lingering
}

// Arguments gives a process's command line. A process that is exiting has none.
func Arguments(pid int) []string {
	line := withinLimit("", func() string { return Thread(pid).read("cmdline") })
	if line == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(line, "\x00"), "\x00")
}

func parentIn(status string) int { return int(number(field(status, "PPid"), 10)) }

// NameOf is the name that ps shows for a process. It is empty if there is none.
func NameOf(pid int) string { return strings.TrimSuffix(Thread(pid).read("comm"), "\n") }

// ancestors lists those of this process, from its parent up.
func ancestors() (all []int) {
	for pid := os.Getppid(); pid > 0; pid = parentIn(Thread(pid).read("status")) {
		all = append(all, pid)
	}
	return all
}

// HasAncestor tells whether this process descends from the one with that id and name.
func HasAncestor(pid int, name string) bool {
	return slices.Contains(ancestors(), pid) && NameOf(pid) == name
}

// NearestAncestor returns the closest ancestor of this process that has one of those names, or zero.
func NearestAncestor(names ...string) int {
	for _, pid := range ancestors() {
		if slices.Contains(names, NameOf(pid)) {
			return pid
		}
	}
	return 0
}

// Tree lists the children of each process.
type Tree map[int][]int

// showsOurIDs is false for the /proc of another PID namespace, whose numbers mean other processes.
func showsOurIDs() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
}

// ReadTree takes a snapshot of all processes.
func ReadTree() Tree {
	tree := Tree{}
	if !showsOurIDs() {
		return tree
	}
	for _, pid := range numbersIn("/proc") {
		if status := Thread(pid).read("status"); status != "" {
			parent := parentIn(status)
			tree[parent] = append(tree[parent], pid)
		}
	}
	return tree
}

// WithDescendants returns the processes and all that descend from them.
func (t Tree) WithDescendants(pids []int) []int {
	all := slices.Clone(pids)
	for i := 0; i < len(all); i++ {
		all = append(all, t[all[i]]...)
	}
	return all
}

// Family returns the processes and all that descend from them. It looks at no others if the kernel lists children.
func Family(processes []Thread) (family []Thread) {
	childrenOf := listedChildren
	if !kernelListsChildren() {
		tree := ReadTree()
		childrenOf = func(pid int) []int { return tree[pid] }
	}
	seen := map[Thread]bool{0: true}
	for queue := slices.Clone(processes); len(queue) > 0; queue = queue[1:] {
		process := queue[0]
		if seen[process] {
			continue
		}
		seen[process] = true
		family = append(family, process)
		for _, child := range childrenOf(int(process)) {
			queue = append(queue, Thread(child))
		}
	}
	return family
}

var kernelListsChildren = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/thread-self/children")
	return err == nil
})

func listedChildren(pid int) (children []int) {
	process := Thread(pid)
	for _, task := range ThreadsOf(pid) {
		for child := range strings.FieldsSeq(process.read("task/" + strconv.Itoa(task) + "/children")) {
			children = append(children, int(number(child, 10)))
		}
	}
	return children
}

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
