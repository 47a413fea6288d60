package proc

import (
	"maps"
	"os"
	"strings"
	"sync"
	"time"
)

// namespaceIDs gives a thread's id in each PID namespace, from ours inwards. Linux shows them from 4.1.
func namespaceIDs(status string) []string { return strings.Fields(field(status, "NSpid")) }

// ContainerBeside finds the container that this process was started for, as Apptainer starts the
// program of a --fusemount. It returns the first process of that container's PID namespace, which
// is a child of one of our ancestors, or zero if there is none.
func ContainerBeside() int {
	tree := ReadTree()
	for ancestor := os.Getppid(); ancestor > 1; ancestor = parentIn(Thread(ancestor).read("status")) {
		for _, child := range tree[ancestor] {
			ids := namespaceIDs(Thread(child).read("status"))
			if len(ids) == 2 && ids[1] == "1" {
				return child
			}
		}
	}
	return 0
}

// trustedFor is how long a translation is used unchecked. An id returns only when the
// namespace's counter has wrapped around, which takes longer.
const trustedFor = time.Second

// Container translates the thread ids of a PID namespace directly below ours. It reads only
// directories and status files, which never wait for the thread.
type Container struct {
	first int

	mu        sync.Mutex
	threads   map[uint32]translation
	outsiders map[int]bool // processes that an earlier search found outside
}

type translation struct {
	thread  Thread // zero if there is none
	checked time.Time
}

// NewContainer stands for the namespace whose first process is that one.
func NewContainer(first int) *Container {
	return &Container{first: first, threads: map[uint32]translation{}}
}

// Find turns a thread's id in the container into its id here, or into zero.
func (c *Container) Find(id uint32) uint32 {
	if id == 0 {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.threads[id]
	if time.Since(known.checked) < trustedFor {
		return uint32(known.thread)
	}
	thread := known.thread
	if innerID(thread) != id {
		thread = c.search(id)
	}
	if thread == 0 { // An outsider's number may have gone to a new process in the container.
		c.outsiders = nil
		thread = c.search(id)
	}
	c.threads[id] = translation{thread, time.Now()}
	return uint32(thread)
}

func innerID(t Thread) uint32 {
	ids := namespaceIDs(t.read("status"))
	if len(ids) < 2 {
		return 0
	}
	return uint32(number(ids[1], 10))
}

// search looks at the newest threads first, since the one it wants has not called before.
func (c *Container) search(id uint32) Thread {
	maps.DeleteFunc(c.threads, func(_ uint32, t translation) bool { return time.Since(t.checked) > time.Minute })
	members := c.members()
	for i := len(members) - 1; i >= 0; i-- {
		threads := ThreadsOf(members[i])
		for j := len(threads) - 1; j >= 0; j-- {
			if thread := Thread(threads[j]); innerID(thread) == id {
				return thread
			}
		}
	}
	return 0
}

// members lists the container's first process and its descendants.
func (c *Container) members() []int {
	tree := Tree{}
	outsiders := map[int]bool{}
	for _, pid := range numbersIn("/proc") {
		if c.outsiders[pid] {
			outsiders[pid] = true
			continue
		}
		status := Thread(pid).read("status")
		if len(namespaceIDs(status)) < 2 {
			outsiders[pid] = true
			continue
		}
		parent := parentIn(status)
		tree[parent] = append(tree[parent], pid)
	}
	c.outsiders = outsiders
	return tree.WithDescendants([]int{c.first})
}
