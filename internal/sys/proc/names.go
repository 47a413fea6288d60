package proc

import (
	"os"
	"slices"
	"strings"
)

// NameOf is the name that ps shows for a process. It is empty if there is none.
func NameOf(pid int) string { return strings.TrimSuffix(Thread(pid).read("comm"), "\n") }

// NearestAncestor returns the closest ancestor of this process that has one of those names, or zero.
func NearestAncestor(names ...string) int {
	ancestor := os.Getppid()
	for ancestor > 0 && !slices.Contains(names, NameOf(ancestor)) {
		ancestor = parentIn(Thread(ancestor).read("status"))
	}
	return ancestor
}
