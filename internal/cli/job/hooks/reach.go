package hooks

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// isMounted reports whether a stagefs mount, live or dead, is on point.
func isMounted(point string) bool {
	all, _ := mounts.List()
	return slices.ContainsFunc(all, func(m mounts.Info) bool { return m.Point == point })
}

// isBound reports whether anything at all is mounted on point.
func isBound(point string) bool {
	table, err := mounts.Read()
	return err == nil && table.Holder(point).Point == point
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// reachMount is reach for what the prolog made. In a mount namespace that is older than the
// prolog, a mount point is there but is an empty directory.
func reachMount(path string) error {
	if !isMounted(path) && !isLink(path) && !isBound(path) {
		return fmt.Errorf("%q is not mounted in this job's mount namespace. With PrologFlags=RunInJob, the namespace plugin needs Shared=true", path)
	}
	return reach(path)
}

// reach fails if path is known to lead nowhere; a slow one passes.
func reach(path string) error {
	err := errand.StatFS(lookLimit, systemProgram("stat"), path)
	if err != nil && !errors.Is(err, errand.ErrLate) {
		return fmt.Errorf("%q cannot be reached", path)
	}
	return nil
}
