package layout

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// Apptainer and Singularity bind the host's working directory last, over the binds of a View,
// unless that path is a mount point in the container already. Inside or above an origin, that
// would put the uncached files in front of the cached ones. So a View makes it a mount point.
//
// A directory above an origin holds other files too, which a container with --contain must not get.
// That bind is therefore left to the runtime's wrapper, which sees the options of each call.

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
	if typed, err := errand.Run(lookLimit, nil, os.Getwd); err == nil {
		dir.Typed = filepath.Clean(typed)
	}
	return dir
}

func isOn(value string) bool {
	return !slices.Contains([]string{"", "0", "false"}, strings.ToLower(value))
}

func (d WorkingDir) names() []string { return slices.Compact([]string{d.Resolved, d.Typed}) }

// workingDirInside returns the binds of a working directory that is inside an origin.
func (v View) workingDirInside() (binds []bind) {
	names := v.Dir.names()
	cached := slices.IndexFunc(names, v.holds)
	if v.Root == "" || cached < 0 {
		return nil // In place, the host's working directory shows the mounts.
	}
	if slices.ContainsFunc(v.Outputs, func(outputs string) bool { return mounts.Within(v.Dir.Resolved, outputs) }) {
		return nil // The origin's mount may be read-only.
	}
	for _, name := range names {
		if !slices.Contains(v.Origins, name) {
			binds = append(binds, v.bindOf(names[cached], name))
		}
	}
	return binds
}

// workingDirAbove returns the binds of a working directory that holds an origin.
func (v View) workingDirAbove(home string) (binds []bind) {
	if v.Root == "" || v.Dir == (WorkingDir{}) || slices.ContainsFunc(v.Dir.names(), v.holds) {
		return nil
	}
	for _, name := range v.Dir.names() {
		holdsOrigin := slices.ContainsFunc(v.Origins, func(origin string) bool { return mounts.Within(origin, name) })
		// The home directory is bound before the origins.
		if holdsOrigin && name != home && !slices.Contains(NeverBound, name) && FitsBindPath(name) {
			binds = append(binds, bind{source: name + ownMark, target: name})
		}
	}
	return binds
}

// BindWorkingDir returns the bind lists for one container that is about to get its working directory.
// It reads the job's View back from the variables.
func BindWorkingDir(getenv func(string) string) []Variable {
	v := View{Root: getenv(RootVariable), Dir: FindWorkingDir(getenv)}
	for entry := range strings.SplitSeq(getenv("APPTAINER_BINDPATH"), ",") {
		source, rest, _ := strings.Cut(entry, ":")
		if target, _, _ := strings.Cut(rest, ":"); target != "" && source == v.Root+target {
			v.Origins = append(v.Origins, target)
		}
	}
	return v.extend(getenv, "BINDPATH", v.workingDirAbove(getenv("HOME")), addPlain)
}

// holds tells whether path is in one of the origins.
func (v View) holds(path string) bool {
	return slices.ContainsFunc(v.Origins, func(origin string) bool { return mounts.Within(path, origin) })
}
