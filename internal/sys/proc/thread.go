package proc

import (
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"stagefs/internal/sys/await"
)

// Thread is the id that a FUSE request carries. Zero is the kernel itself.
type Thread uint32

func (t Thread) file(name string) string { return "/proc/" + strconv.Itoa(int(t)) + "/" + name }

// read returns the text of one of the thread's files, which is empty if it cannot be read.
func (t Thread) read(name string) string {
	if t == 0 {
		return ""
	}
	text, _ := os.ReadFile(t.file(name))
	return string(text)
}

func (t Thread) open() (procfs.Proc, error) { return procfs.NewProc(int(t)) }

// mounts returns the lines of the thread's mount table that pass the filter.
func (t Thread) mounts(filter mountinfo.FilterFunc) []*mountinfo.Info {
	found, _ := mountinfo.GetMountsFromReader(strings.NewReader(t.read("mountinfo")), filter)
	return found
}

// lockWait is how long a read may wait for another process's locks. Before Linux 5.7, an exec
// holds them from the start, while it waits for the process's other threads to get their answers.
const lockWait = 2 * time.Second

// withinLimit returns what read finds, or fallback if it waits too long.
func withinLimit[T any](fallback T, read func() T) T {
	var found T
	if await.AtMost(lockWait, func() { found = read() }) {
		return found
	}
	return fallback
}

// field returns the value on the line of that key.
func field(text, key string) string {
	_, rest, _ := strings.Cut(text, "\n"+key+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

func number(text string, base int) uint64 {
	n, _ := strconv.ParseUint(text, base, 64)
	return n
}

// Process is the id of the thread's process, or zero.
func (t Thread) Process() Thread { return Thread(number(field(t.read("status"), "Tgid"), 10)) }

// Groups are the thread's supplementary groups.
func (t Thread) Groups() (groups []int) {
	for group := range strings.FieldsSeq(field(t.read("status"), "Groups")) {
		groups = append(groups, int(number(group, 10)))
	}
	return groups
}

// harmless has the signals that, left to their default, end no process.
const harmless = 1<<(unix.SIGCHLD-1) | 1<<(unix.SIGCONT-1) | 1<<(unix.SIGURG-1) | 1<<(unix.SIGWINCH-1) |
	1<<(unix.SIGSTOP-1) | 1<<(unix.SIGTSTP-1) | 1<<(unix.SIGTTIN-1) | 1<<(unix.SIGTTOU-1)

// Dying reports whether a signal that will end the thread is waiting for it.
func (t Thread) Dying() bool {
	status := t.read("status")
	set := func(key string) uint64 { return number(field(status, key), 16) }
	pending := (set("SigPnd") | set("ShdPnd")) &^ set("SigBlk") &^ set("SigIgn")
	return pending&^set("SigCgt")&^harmless != 0
}

// Ending reports whether the thread is dying, or has begun to exit and has not been reaped.
func (t Thread) Ending() bool { return t.Dying() || t.phase() == exiting }

// KilledInCall reports whether the thread's process has ended, and the thread is still in its last call.
func (t Thread) KilledInCall() bool {
	return number(field(t.read("status"), "SigPnd"), 16)&(1<<(unix.SIGKILL-1)) != 0
}

// phase is where a thread is in its life, as far as its address space shows.
type phase int

const (
	unseen  phase = iota
	running       // it has a program
	execing       // it has a new address space, with no program in it yet
	exiting       // it has given up its address space, which comes before its descriptors
)

func (t Thread) phase() phase {
	status := t.read("status")
	switch code := field(status, "VmExe"); {
	case status == "":
		return unseen
	case code == "":
		return exiting
	case code == "0 kB" && field(status, "VmLib") == "0 kB":
		return execing
	}
	return running
}

// KilledBy returns the signal that the thread is dying of, or zero.
func (t Thread) KilledBy() unix.Signal {
	if t.phase() != exiting {
		return 0
	}
	const exitCodeAt = 49 // counted from the field after the name
	stat := withinLimit("", func() string { return t.read("stat") })
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= exitCodeAt {
		return 0
	}
	return unix.Signal(number(fields[exitCodeAt], 10) & 0x7f)
}
