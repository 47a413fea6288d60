package proc

import (
	"os"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Writer is a process that has a file open for writing.
type Writer struct{ Name, File string }

// WriterOn reports whether a process has a file open for writing on a file system of that type.
func WriterOn(pid int, fsType string) (Writer, bool) {
	t := Thread(pid)
	found := withinLimit(Writer{}, func() Writer {
		ids := map[string]bool{}
		for _, m := range t.mounts(mountinfo.FSTypeFilter(fsType)) {
			ids[strconv.Itoa(m.ID)] = true
		}
		for _, fd := range numbersIn(t.file("fd")) {
			info := t.read("fdinfo/" + strconv.Itoa(fd))
			if isWritable(field(info, "flags")) && ids[field(info, "mnt_id")] {
				file, _ := os.Readlink(t.file("fd/" + strconv.Itoa(fd)))
				return Writer{Name: strings.TrimSpace(t.read("comm")), File: file}
			}
		}
		return Writer{}
	})
	return found, found.File != ""
}
