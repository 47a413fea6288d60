package report

import (
	"path/filepath"

	"stagefs/internal/service/control"
)

const noBytecode = "Python has no bytecode here and cannot write any, so it compiles the sources again in every job."

// bytecodeAdvice is for some directories of a read-only origin.
func bytecodeAdvice(origin string, dirs ...control.Path) string {
	return noBytecode + " Run once outside stagefs, with the job's Python: " + compileCommand(origin, dirs...)
}

func compileCommand(root string, dirs ...control.Path) string {
	command := "python -m compileall -qq"
	for _, dir := range dirs {
		command += " " + ShellWord(control.Path(filepath.Join(root, string(dir))))
	}
	return command
}
