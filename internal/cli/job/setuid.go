package job

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"stagefs/internal/cli/doctor"
	"stagefs/internal/cli/job/layout"
)

// commandWords splits a command line, and the `sh -c` scripts in it, into words.
func commandWords(command []string) []string {
	return strings.FieldsFunc(strings.Join(command, " "), func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`;&|()'"`, r)
	})
}

// findPossibleSetuid names the setuid runtime that the command starts, or else one that a script could.
func (p *plan) findPossibleSetuid() string {
	if p.setuid != "" || os.Geteuid() == 0 {
		return p.setuid
	}
	return setuidRuntime(layout.ContainerRuntimes, p.searchPath())
}

// admitSetuidRuntime lets root into the mounts of a stage with no namespace, since such a runtime
// makes its binds as root.
func (p *plan) admitSetuidRuntime() {
	mounting := p.hasOrigins() || p.Settings.Scratch != nil
	if p.setuid != "" || mounting && doctor.UsersMayAllowOther() && p.possibleSetuid() != "" {
		p.Settings.AllowOther = true
	}
}

// setuidRuntime returns "apptainer" or "singularity" if the command line names that container
// runtime, and it is installed setuid. `sh -c` scripts are looked into.
func setuidRuntime(command []string, path string) string {
	words := commandWords(command)
	if strings.HasSuffix(command[0], ".sif") {
		words = append(words, "run-singularity") // The interpreter that an image names.
	}
	for _, word := range append(words, command[0]) {
		if !slices.Contains([]string{"singularity", "apptainer", "run-singularity"}, filepath.Base(word)) {
			continue
		}
		if program := realProgram(word, path); program != "" && hasSetuidStarter(program) {
			return filepath.Base(program)
		}
	}
	return ""
}

// realProgram follows a name to its file, or returns "". Apptainer also installs itself as singularity.
func realProgram(name, path string) string {
	program, err := name, error(nil)
	if !strings.Contains(name, "/") {
		program, err = layout.FindWrapped(name, path)
	}
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	if err != nil {
		return ""
	}
	// run-singularity is a script, beside the program that it starts.
	if filepath.Base(program) == "run-singularity" {
		beside, err := filepath.EvalSymlinks(filepath.Dir(program) + "/singularity")
		if err == nil {
			return beside
		}
	}
	return program
}

func hasSetuidStarter(program string) bool {
	prefix, name := os.DirFS(filepath.Dir(filepath.Dir(program))), filepath.Base(program)
	for _, pattern := range []string{"bin/" + name, "lib*/" + name + "/bin/*-suid", "lib/*-linux-*/" + name + "/bin/*-suid"} {
		starters, _ := fs.Glob(prefix, pattern)
		for _, starter := range starters {
			if info, err := fs.Stat(prefix, starter); err == nil && info.Mode()&fs.ModeSetuid != 0 {
				return true
			}
		}
	}
	return false
}
