package job

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
)

// environmentMarkers are the names by which a conda environment and a virtual one are known.
var environmentMarkers = []string{"conda-meta", "pyvenv.cfg"}

// installedDirs are where an environment has its packages. The rest of it is not trusted, because a virtual
// environment may have been made in a project's own directory, beside results that other nodes write.
var installedDirs = []string{"bin", "etc", "include", "lib", "lib64", "libexec", "share"}

// findEnvironments notes the environments that the command runs from, whose metadata --auto trusts.
// A script may start one that is active or that the command line names, and a virtual one has its interpreter from another.
func (p *plan) findEnvironments() {
	if len(p.automatic) == 0 || p.Settings.TTL != nil || p.Settings.ReadOnly {
		return
	}
	p.environments, _ = errand.Run(lookLimit, nil, func() ([]string, error) {
		program, _ := exec.LookPath(p.Command[0])
		linked, _ := filepath.EvalSymlinks(program)
		prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
		for _, word := range slices.Concat([]string{program, linked, interpreterOf(program)}, commandWords(p.Command)) {
			prefixes = append(prefixes, prefixOf(word))
		}
		return environmentsAmong(prefixes...), nil
	})
}

// interpreterOf is the program that a script's first line names, if it is a script.
func interpreterOf(program string) string {
	file, err := os.Open(program)
	if err != nil {
		return ""
	}
	defer file.Close()
	const longestLine = 256 // that the kernel reads
	var interpreter string
	_, _ = fmt.Fscanf(bufio.NewReader(io.LimitReader(file, longestLine)), "#!%s", &interpreter)
	return interpreter
}

// prefixOf is the directory whose bin has that program, if there is one.
func prefixOf(program string) string {
	if bin := filepath.Dir(program); filepath.Base(bin) == "bin" {
		return filepath.Dir(bin)
	}
	return ""
}

func environmentsAmong(prefixes ...string) (found []string) {
	for _, prefix := range slices.Compact(prefixes) {
		if prefix == "" || !isEnvironment(prefix) {
			continue
		}
		absolute, _ := mounts.Abs(prefix)
		if resolved, err := filepath.EvalSymlinks(absolute); err == nil && !slices.Contains(found, resolved) {
			found = append(found, resolved)
		}
	}
	return found
}

func isEnvironment(prefix string) bool {
	return slices.ContainsFunc(environmentMarkers, func(name string) bool {
		_, err := os.Lstat(filepath.Join(prefix, name))
		return err == nil
	})
}

// trustedIn lists the directories that are trusted in an origin, relative to it.
func (p *plan) trustedIn(origin string) (dirs []control.Path) {
	for _, prefix := range p.environments {
		if !slices.Contains(p.automatic, origin) || !mounts.Within(prefix, origin) {
			continue
		}
		inside, _ := filepath.Rel(origin, prefix)
		for _, name := range installedDirs {
			dirs = append(dirs, control.Path(filepath.Join(inside, name)))
		}
	}
	return dirs
}
