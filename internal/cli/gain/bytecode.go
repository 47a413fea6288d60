package gain

import (
	"os"
	"path/filepath"
)

// packagesToSample is enough of an environment's packages to tell how it was installed.
const packagesToSample = 32

// Uncompiled finds the directory of an environment's Python packages, if most of them have no bytecode.
// The path is from the environment's root, and is empty if there is none.
func Uncompiled(root string) string {
	lib, _ := os.ReadDir(filepath.Join(root, "lib"))
	for _, python := range lib {
		dir := filepath.Join("lib", python.Name(), "site-packages")
		if python.IsDir() && lacksBytecode(filepath.Join(root, dir)) {
			return dir
		}
	}
	return ""
}

func lacksBytecode(packages string) bool {
	var compiled, uncompiled int
	entries, _ := os.ReadDir(packages)
	for _, entry := range entries {
		has := func(name string) bool {
			_, err := os.Lstat(filepath.Join(packages, entry.Name(), name))
			return err == nil
		}
		switch {
		case compiled+uncompiled == packagesToSample:
		case has("__pycache__"):
			compiled++
		case has("__init__.py"):
			uncompiled++
		}
	}
	return uncompiled > compiled
}
