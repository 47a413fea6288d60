package layout

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/errand"
	"stagefs/internal/service/mounts"
)

// Apptainer and Singularity bind the host's working directory last, over the binds of a View,
// unless that path is a mount point in the container already. Inside or above an origin, that
// would put the uncached files in front of the cached ones. So a View makes it a mount point.

// ownMark ends the source of a bind of the working directory on itself. It changes nothing for
// the runtime, and lets [Without] tell that bind from one of the user's.
const ownMark = "/."

// NeverBound are the working directories that the runtimes leave out by themselves.
var NeverBound = []string{"/", "/bin", "/etc", "/lib", "/lib64", "/mnt", "/opt", "/sbin", "/tmp", "/usr", "/var", "/var/tmp"}

// WorkingDir names the directory that a container would be started in. The zero value is none.
type WorkingDir struct {
	Resolved string
	Typed    string // $PWD, which keeps the symbolic links that the shell came by
}

// FindWorkingDir returns this process's working directory, or none if the variables that
// Apptainer and Singularity read keep it out of containers.
func FindWorkingDir(getenv func(string) string) WorkingDir {
	for _, prefix := range []string{"APPTAINER_", "SINGULARITY_"} {
		contained := isOn(getenv(prefix+"CONTAIN")) || isOn(getenv(prefix+"CONTAINALL"))
		if contained || slices.Contains(strings.Split(getenv(prefix+"NO_MOUNT"), ","), "cwd") {
			return WorkingDir{}
		}
	}
	resolved, err := unix.Getwd()
	if err != nil {
		return WorkingDir{}
	}
	dir := WorkingDir{Resolved: resolved, Typed: resolved}
	if getenv("PWD") == resolved {
		return dir
	}
	// Getwd checks that $PWD is still true, with a look that waits for a hung origin.
	if typed, err := errand.Run(time.Second, nil, os.Getwd); err == nil {
		dir.Typed = filepath.Clean(typed)
	}
	return dir
}

func isOn(value string) bool {
	return !slices.Contains([]string{"", "0", "false"}, strings.ToLower(value))
}

// workingDirBinds returns the binds that go before the origins' own, and those that go after.
func (v View) workingDirBinds(home string) (before, after []bind) {
	if v.Root == "" || v.Dir == (WorkingDir{}) {
		return nil, nil // In place, the host's working directory shows the mounts.
	}
	names := slices.Compact([]string{v.Dir.Resolved, v.Dir.Typed})
	cached := slices.IndexFunc(names, v.holds)
	for _, name := range names {
		holdsOrigin := slices.ContainsFunc(v.Origins, func(origin string) bool { return mounts.Within(origin, name) })
		switch {
		case slices.Contains(v.Origins, name):
		case cached >= 0:
			after = append(after, bind{v.source(names[cached]), name})
		case holdsOrigin && name != home && !slices.Contains(NeverBound, name): // The home directory is bound first.
			before = append(before, bind{name + ownMark, name})
		}
	}
	return before, after
}

// holds tells whether path is in one of the origins.
func (v View) holds(path string) bool {
	return slices.ContainsFunc(v.Origins, func(origin string) bool { return mounts.Within(path, origin) })
}
