package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// conditions says what the figures were measured on.
func (b *bench) conditions() string {
	var system unix.Utsname
	var memory unix.Sysinfo_t
	b.Must(unix.Uname(&system))
	b.Must(unix.Sysinfo(&memory))
	parents, err := mountinfo.GetMounts(mountinfo.ParentsFilter(b.Disk))
	b.Must(err)
	disk := parents[0]
	for _, m := range parents {
		if len(m.Mountpoint) >= len(disk.Mountpoint) {
			disk = m
		}
	}
	release, _, _ := strings.Cut(unix.ByteSliceToString(system.Release[:]), "-")
	text := fmt.Sprintf("Measured on %d cores (%s), %s of memory, Linux %s, cache on %s",
		runtime.NumCPU(), cmp.Or(procField("/proc/cpuinfo", "model name"), runtime.GOARCH),
		amount(int(memory.Totalram)*int(memory.Unit)), release, disk.FSType)
	if b.fraction != 1 {
		text += fmt.Sprintf(", at %v of the full size", b.fraction)
	}
	return text + ".\n"
}

// procField finds "name: value" in a file of /proc.
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
