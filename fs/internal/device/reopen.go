package device

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/proc"
)

// Before the kernel drops a page, it writes the page if that is dirty, or waits for its READ. It fails
// a request that nobody has read only when the connection's last descriptor is closed, and a thread that
// sends a notification holds one. If a whole job is killed then, that thread waits for a request that
// nobody will read, the job's programs wait with it, and only root can end them.
//
// The kernel also drops a file's pages at an open without FOPEN_KEEP_CACHE, and that takes no descriptor
// of the connection. So a notifier opens the file, which it reaches through /proc and a program that has
// it open. The device answers that open and its close, and the file system sees neither.

const (
	// reopenFlags mark a notifier's open. They make no sense for a reader, so no program has them.
	reopenFlags = unix.O_APPEND | unix.O_ASYNC | unix.O_DSYNC | unix.O_NONBLOCK
	// reopenHandle is its handle. The file system's are the numbers of requests, which stay far below.
	reopenHandle = 1 << 63

	// hintSlots is for how many nodes hints are kept. Nodes that share a slot only have to search more often.
	hintSlots = 256
	// A search of all processes that has found nothing is followed by a pause of this many times its length.
	searchPauseFactor = 20
)

// OpenFile describes a file that programs have open.
type OpenFile struct {
	Name  string // the last part of its path
	Mount string // "major:minor", if that is known
	// MayBeDirty says that it is open for both reading and writing, as a shared writable mapping needs.
	MayBeDirty bool
}

// way is a path in /proc that has led to a node.
type way struct {
	thread  proc.Thread
	path    string
	looksUp bool // it goes through the file's name, as its program has only a mapping left
}

// hint is what the last search for a node has found.
type hint struct {
	node       uint64
	way        way       // zero if there is none
	nextSearch time.Time // of all processes
}

// reopening is one notifier's try to open a node.
type reopening struct {
	node    uint64
	looksUp bool
	arrived bool // the node's OPEN has come
}

// reopens drops the pages of open files.
type reopens struct {
	callers [hintSlots]atomic.Uint32 // the thread that last sent a request for a node
	hints   [hintSlots]atomic.Pointer[hint]

	mu     sync.Mutex
	active []*reopening
}

func (r *reopens) noteCaller(request *fuse.InHeader) {
	switch request.Opcode {
	case opOpen, opRead, opWrite, opSetlk, opSetlkw:
		if request.Pid != 0 && !isReopen(request) {
			r.callers[request.NodeId%hintSlots].Store(request.Pid)
		}
	}
}

func isReopen(request *fuse.InHeader) bool {
	if request.Opcode != opOpen {
		return false
	}
	return (*fuse.OpenIn)(unsafe.Pointer(request)).Flags&(unix.O_ACCMODE|reopenFlags) == reopenFlags
}

// dropPages reports whether it has found a way to the node, and so has dropped all of its pages.
func (r *reopens) dropPages(node uint64, file OpenFile) bool {
	if r.reach(node, file, r.callerOf(node), r.reopen) {
		return true
	}
	last := r.hintFor(node)
	// Without dirty pages, a notification is at risk only in the instant before a READ is read.
	start := time.Now()
	if !file.MayBeDirty || start.Before(last.nextSearch) {
		return false
	}
	if r.search(node, file, proc.Others(), r.reopen) {
		return true
	}
	last.nextSearch = time.Now().Add(searchPauseFactor * time.Since(start))
	r.hints[node%hintSlots].Store(&last)
	return false
}

// visit does something to a node, and reports whether that way leads there.
type visit func(node uint64, w way) bool

// reach visits a node by the way that worked last, or else through that one thread.
func (r *reopens) reach(node uint64, file OpenFile, user proc.Thread, try visit) bool {
	if last := r.hintFor(node).way; last != (way{}) && try(node, last) {
		return true
	}
	return r.search(node, file, []proc.Thread{user}, try)
}

func (r *reopens) hintFor(node uint64) hint {
	if last := r.hints[node%hintSlots].Load(); last != nil && last.node == node {
		return *last
	}
	return hint{node: node}
}

func (r *reopens) callerOf(node uint64) proc.Thread {
	return proc.Thread(r.callers[node%hintSlots].Load())
}

// userIsExiting reports whether a program that has used a node is being torn down. Its descriptors are out
// of reach just while the kernel writes its dirty pages, and the rest of its job may be killed next.
func (r *reopens) userIsExiting(node uint64) bool {
	return r.hintFor(node).way.thread.IsTearingDown() || r.callerOf(node).IsTearingDown()
}

// search visits a node through one of those threads' descriptors or, failing that, their mappings.
func (r *reopens) search(node uint64, file OpenFile, threads []proc.Thread, try visit) bool {
	if pool() == nil {
		return false
	}
	wanted := proc.File{Name: file.Name, Mount: file.Mount}
	for _, looksUp := range []bool{false, true} {
		pathsOf := proc.Thread.DescriptorsOf
		if looksUp {
			pathsOf = proc.Thread.MappedPathsOf
		}
		for _, thread := range threads {
			for _, path := range pathsOf(thread, wanted) {
				if found := (way{thread, path, looksUp}); try(node, found) {
					r.hints[node%hintSlots].Store(&hint{node: node, way: found})
					return true
				}
			}
		}
	}
	return false
}

// reopen has a notifier open and close a node, and reports whether that way leads there.
func (r *reopens) reopen(node uint64, w way) bool {
	thread := <-pool().idle
	try := r.begin(node, w)
	opened := make(chan error)
	go func() {
		// Before Linux 5.16 a close takes the file's lock, which the request that waits for us may hold.
		_ = thread.Do(func() error {
			fd, err := openNode(w.path, node)
			opened <- err
			if err != nil {
				return err
			}
			return unix.Close(fd)
		})
		pool().idle <- thread
	}()
	err := <-opened
	return r.end(try) && err == nil
}

// openNode opens a path with reopenFlags.
func openNode(path string, node uint64) (int, error) {
	found, err := findNode(path, node)
	if err != nil {
		return -1, err
	}
	defer unix.Close(found)
	return unix.Open(fmt.Sprintf("/proc/self/task/%d/fd/%d", unix.Gettid(), found), reopenFlags|unix.O_CLOEXEC, 0)
}

// findNode gives an O_PATH descriptor. A program may have put any other file at the path, such as a
// device that acts on being opened, so that is ruled out.
func findNode(path string, node uint64) (int, error) {
	found, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil && nodeOf(found) != node {
		_ = unix.Close(found)
		return -1, errors.New("the path leads to another file")
	}
	return found, err
}

// nodeOf returns the id of a FUSE file, or zero for any other. It sends no request, as stat may.
func nodeOf(fd int) uint64 {
	const fuseHandleType = 0x81
	handle, _, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH)
	if err != nil || handle.Type() != fuseHandleType || handle.Size() < 8 {
		return 0
	}
	high := binary.NativeEndian.Uint32(handle.Bytes())
	low := binary.NativeEndian.Uint32(handle.Bytes()[4:])
	return uint64(high)<<32 | uint64(low)
}

func (r *reopens) begin(node uint64, w way) *reopening {
	try := &reopening{node: node, looksUp: w.looksUp}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.active = append(r.active, try)
	return try
}

func (r *reopens) end(try *reopening) (arrived bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.active = slices.DeleteFunc(r.active, func(other *reopening) bool { return other == try })
	return try.arrived
}

// arrive reports whether an OPEN of that node with reopenFlags is expected.
func (r *reopens) arrive(node uint64) (expected bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, try := range r.active {
		if try.node == node {
			try.arrived = true
			expected = true
		}
	}
	return expected
}

// isLookingUp reports whether a notifier is on its way to a node through the node's name.
func (r *reopens) isLookingUp(node uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.active, func(try *reopening) bool { return try.node == node && try.looksUp && !try.arrived })
}

// answer answers a request if it is a notifier's open or close, and reports whether it has.
func (r *reopens) answer(fd int, s *slot) bool {
	request := s.header()
	switch request.Opcode {
	case opOpen:
		return isReopen(request) && replyFromSlot(fd, s, func(out *fuse.OpenOut) bool {
			*out = fuse.OpenOut{Fh: reopenHandle, OpenFlags: fuse.FOPEN_DIRECT_IO | fuse.FOPEN_NOFLUSH}
			return r.arrive(request.NodeId)
		})
	case opFlush, opRelease: // Both begin with the handle.
		isOurs := (*fuse.FlushIn)(unsafe.Pointer(request)).Fh == reopenHandle
		return isOurs && replyFromSlot(fd, s, func(*struct{}) bool { return true })
	}
	return false
}
