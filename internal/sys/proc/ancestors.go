package proc

import (
	"os"
	"strings"
)

// HasAncestor tells whether this process descends from the one with that id and name.
func HasAncestor(pid int, name string) bool {
	for ancestor := os.Getppid(); ancestor > 0; {
		status := Thread(ancestor).read("status")
		if ancestor == pid {
			return strings.HasPrefix(status, "Name:\t"+name+"\n")
		}
		ancestor = parentIn(status)
	}
	return false
}
