// Package process reads from /proc what FUSE does not say about a caller.
// A caller that cannot be seen there is taken to be alive and to hold its files.
package process

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Thread is the id that a FUSE request carries. Zero is the kernel itself.
type Thread uint32

func (t Thread) file(name string) string { return "/proc/" + strconv.Itoa(int(t)) + "/" + name }

func (t Thread) read(name string) string {
	if t == 0 {
		return ""
	}
	text, _ := os.ReadFile(t.file(name))
	return string(text)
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

// KilledInCall reports whether the thread's process has ended, and the thread is still in its last call.
func (t Thread) KilledInCall() bool {
	return number(field(t.read("status"), "SigPnd"), 16)&(1<<(unix.SIGKILL-1)) != 0
}

// Exit reports whether the thread is exiting, and the signal that killed it, if one did.
func (t Thread) Exit() (exiting bool, signal unix.Signal) {
	const flagsAt, exitCodeAt, pfExiting = 6, 49, 4 // counted from the field after the name
	stat := t.read("stat")
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= exitCodeAt || number(fields[flagsAt], 10)&pfExiting == 0 {
		return false, 0
	}
	return true, unix.Signal(number(fields[exitCodeAt], 10) & 0x7f)
}
