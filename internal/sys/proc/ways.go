package proc

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Others lists the processes that /proc shows, except this one.
func Others() (all []Thread) {
	for _, pid := range numbersIn("/proc") {
		if pid != os.Getpid() {
			all = append(all, Thread(pid))
		}
	}
	return all
}

// DescriptorsOf returns the links in /proc of the thread's descriptors that may be a file's. Opening
// one reaches the file from any namespace, and looks no name up. Only Name and Mount are compared.
func (t Thread) DescriptorsOf(file File) []string {
	return withinLimit(nil, func() (links []string) {
		entries, _ := os.ReadDir(t.file("fd"))
		for _, entry := range entries {
			link := t.file("fd/" + entry.Name())
			target, _ := os.Readlink(link)
			if baseName(target) != file.Name {
				continue
			}
			if mountID := field(t.read("fdinfo/"+entry.Name()), "mnt_id"); t.mountMayBe(mountID, file.Mount) {
				links = append(links, link)
			}
		}
		return links
	})
}

// MappedPathsOf returns the paths, through the thread's root, of its mappings that may be a file's.
// Only Name and Mount are compared.
func (t Thread) MappedPathsOf(file File) []string {
	return withinLimit(nil, func() (paths []string) {
		for _, m := range t.mappings() {
			mount := fmt.Sprintf("%d:%d", unix.Major(m.Dev), unix.Minor(m.Dev))
			onMount := file.Mount == "" || file.Mount == mount
			// A name that the kernel was told to drop shows as deleted, and may still lead to the file.
			if onMount && baseName(m.Pathname) == file.Name {
				paths = append(paths, t.file("root")+strings.TrimSuffix(m.Pathname, deleted))
			}
		}
		return slices.Compact(paths)
	})
}

// IsTearingDown reports whether the thread is in the part of its exit that unmaps and closes its
// files. Only root can see its descriptors then.
func (t Thread) IsTearingDown() bool {
	return t.phase() == exiting && !strings.HasPrefix(field(t.read("status"), "State"), "Z")
}
