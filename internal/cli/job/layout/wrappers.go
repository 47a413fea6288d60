package layout

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// WrappersName is where a root directory has symbolic links to stagefs under the names of other
// programs. Each is in a directory of its own, so that a job's PATH can have some and not others:
// programs look there to learn what is installed.
const WrappersName = "/.wrappers"

// ContainerRuntimes are the programs that read the bind lists.
var ContainerRuntimes = []string{"apptainer", "singularity"}

func wrapperDir(root, name string) string { return root + WrappersName + "/" + name }

func isWrapperDir(dir string) bool {
	return strings.HasSuffix(filepath.Dir(filepath.Clean(dir)), WrappersName)
}

// MakeWrappers makes the links of those names, unless they are there.
func MakeWrappers(root string, names []string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := Link(root, wrapperDir("", name)+"/"+name, program); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return nil
}

// WithWrappers returns a PATH that has the wrappers of those names first.
func WithWrappers(root string, names []string, path string) Variable {
	for _, name := range names {
		path = wrapperDir(root, name) + ":" + path
	}
	return Variable{"PATH", path}
}

// FindWrapped searches PATH for a program, and passes over wrappers.
func FindWrapped(name, path string) (string, error) {
	for _, dir := range filepath.SplitList(path) {
		if dir == "" || isWrapperDir(dir) {
			continue
		}
		if program, err := exec.LookPath(dir + "/" + name); err == nil {
			return program, nil
		}
	}
	return "", fmt.Errorf("cannot run %q: it is not on PATH", name)
}

// RuntimesToWrap lists the installed runtimes, if the view's binds depend on how each is called.
func (v View) RuntimesToWrap(getenv func(string) string, path string) (names []string) {
	if v.Root == "" || !v.Partial && len(v.workingDirAbove(getenv("HOME"))) == 0 {
		return nil
	}
	for _, name := range ContainerRuntimes {
		if _, err := FindWrapped(name, path); err == nil {
			names = append(names, name)
		}
	}
	return names
}
