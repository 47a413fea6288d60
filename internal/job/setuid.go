package job

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// namesSetuidRuntime tells whether the command line names a container runtime that is
// installed setuid, which has no effect in a user namespace. `sh -c` scripts are looked into.
func namesSetuidRuntime(command []string) bool {
	words := strings.FieldsFunc(strings.Join(command, " "), func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`;&|()'"`, r)
	})
	if strings.HasSuffix(command[0], ".sif") {
		words = append(words, "run-singularity") // The interpreter that an image names.
	}
	for _, word := range append(words, command[0]) {
		if !slices.Contains([]string{"singularity", "apptainer", "run-singularity"}, filepath.Base(word)) {
			continue
		}
		if program, err := exec.LookPath(word); err == nil && hasSetuidStarter(program) {
			return true
		}
	}
	return false
}

func hasSetuidStarter(program string) bool {
	program, err := filepath.EvalSymlinks(program)
	if err != nil {
		return false
	}
	// run-singularity is a script, beside the program that it starts.
	if beside, err := filepath.EvalSymlinks(filepath.Dir(program) + "/singularity"); err == nil && filepath.Base(program) == "run-singularity" {
		program = beside
	}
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
