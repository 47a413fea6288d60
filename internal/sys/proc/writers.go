package proc

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Descriptor is an open file or pipe of a process.
type Descriptor struct {
	Number      int
	Target      string // a path, or a name such as pipe:[123]
	Position    uint64
	Writable    bool
	CloseOnExec bool
}

// IsPipe is true for a pipe that has no name.
func (d Descriptor) IsPipe() bool { return strings.HasPrefix(d.Target, "pipe:[") }

// HasName is true for a file that is in a directory, other than the kernel's own.
func (d Descriptor) HasName() bool {
	top, _, _ := strings.Cut(strings.TrimPrefix(d.Target, "/"), "/")
	kernels := top == "dev" || top == "proc" || top == "sys"
	return strings.HasPrefix(d.Target, "/") && !kernels && !strings.HasSuffix(d.Target, deleted)
}

// Activity is what a process is doing, as far as that shows without a call to a file server.
type Activity struct {
	Name   string
	Parent int
	// Running is set while it computes, and Stalled while it waits for a disk or a file server.
	Running, Stalled bool
	// Changing is set while it is stalled in a call that makes, renames, removes or syncs a file.
	Changing bool
	// Forked says that it has run no program of its own, so it has all of its parent's descriptors.
	Forked       bool
	NeverWrote   bool // to any file, pipe or socket; false if the kernel does not say
	UnreadInput  bool // its standard input is a pipe with data in it
	ProcessorUse time.Duration
	Descriptors  []Descriptor
}

// ActivityOf looks at a process. One whose files in /proc do not answer counts as stalled.
func ActivityOf(pid int) Activity {
	return withinLimit(Activity{Stalled: true}, Thread(pid).readActivity)
}

func (t Thread) readActivity() Activity {
	const (
		forkedWithoutExec = 0x40 // PF_FORKNOEXEC
		tick              = 10 * time.Millisecond
	)
	process, err := t.open()
	if err != nil {
		return Activity{}
	}
	waitedIn := t.read("wchan")
	stat, err := process.Stat()
	if err != nil {
		return Activity{}
	}
	running, stalled := judgeState(waitedIn, stat.State, t.read("wchan"))
	a := Activity{
		Name: stat.Comm, Parent: stat.PPID, Running: running, Stalled: stalled,
		Forked:       stat.Flags&forkedWithoutExec != 0,
		ProcessorUse: time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick,
	}
	a.Changing = a.Stalled && changesFiles(t.read("syscall"))
	for _, fd := range numbersIn(t.file("fd")) {
		target, err := targetOf(t.file("fd/" + strconv.Itoa(fd)))
		info := "\n" + t.read("fdinfo/"+strconv.Itoa(fd))
		if err != nil || field(info, "flags") == "" {
			continue
		}
		a.Descriptors = append(a.Descriptors, Descriptor{
			Number: fd, Target: target, Position: number(field(info, "pos"), 10),
			Writable:    isWritable(field(info, "flags")),
			CloseOnExec: number(field(info, "flags"), 8)&unix.O_CLOEXEC != 0,
		})
	}
	// This comes after the positions, so that a first write cannot fall between the two and pass for another's.
	counts, err := process.IO()
	a.NeverWrote = err == nil && counts.WChar == 0
	if len(a.Descriptors) > 0 && a.Descriptors[0].Number == 0 && a.Descriptors[0].IsPipe() {
		a.UnreadInput = holdsData(t.file("fd/0"))
	}
	return a
}

// targetOf reads a descriptor's link. It ends in " (deleted)" only if the file has no name left.
//
// The kernel adds those words whenever it has dropped the dentry. On FUSE and NFS that also happens
// to a file that another node renames, or that one process looks up while another is creating it.
func targetOf(link string) (string, error) {
	target, err := os.Readlink(link)
	name, dropped := strings.CutSuffix(target, deleted)
	if !dropped {
		return target, err
	}
	var known unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_NLINK, &known) == nil && known.Nlink > 0 {
		return name, nil
	}
	return target, nil
}

// judgeState takes a process's state, and the kernel function that it waited in just before and just
// after. One that wakes between two of those looks must not pass for one that is idle.
func judgeState(before, state, after string) (running, stalled bool) {
	const (
		inFUSE  = "request_wait_answer" // This wait can be interrupted, and so shows as sleep.
		nowhere = "0"
	)
	woke := state == "S" && (before != after || after == nowhere)
	return state == "R" || woke, state == "D" || before == inFUSE || after == inFUSE
}

// changesFiles takes a system call as /proc shows it: its number, and its arguments in hexadecimal.
func changesFiles(call string) bool {
	const openFlagsAt = 3
	words := strings.Fields(call)
	if len(words) <= openFlagsAt {
		return false
	}
	switch number(words[0], 10) {
	case unix.SYS_OPENAT:
		return number(words[openFlagsAt], 0)&unix.O_ACCMODE != unix.O_RDONLY
	case unix.SYS_MKDIRAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_UNLINKAT, unix.SYS_FSYNC, unix.SYS_FDATASYNC:
		return true
	}
	return false
}

// holdsData looks into a pipe, and takes nothing out.
func holdsData(pipe string) bool {
	fd, err := unix.Open(pipe, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	waiting, err := unix.IoctlGetInt(fd, unix.TIOCINQ) // FIONREAD
	return err == nil && waiting > 0
}
