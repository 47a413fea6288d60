package job

import (
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// commandWords splits a command line, and the `sh -c` scripts in it, into words.
func commandWords(command []string) []string {
	return strings.FieldsFunc(strings.Join(command, " "), func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`;&|()'"`, r)
	})
}

// containersLeaveOutWorkingDir tells whether the command line starts containers, and asks in each
// case that the working directory is not bound.
func containersLeaveOutWorkingDir(command []string) bool {
	words, found := commandWords(command), false
	for i, word := range words {
		if !slices.Contains(containerRuntimes, filepath.Base(word)) {
			continue
		}
		if !leavesOutWorkingDir(words[i+1:]) {
			return false
		}
		found = true
	}
	return found
}

// The words of a runtime's command line that matter before the image's name.
var (
	runtimeVerbs     = []string{"exec", "run", "shell", "test", "instance", "start"}
	containOptions   = []string{"-c", "-C", "--contain", "--containall", "--compat"}
	optionsWithValue = []string{
		"-B", "--bind", "--mount", "--no-mount", "--env", "--env-file", "-H", "--home", "-W", "--workdir",
		"--pwd", "--cwd", "-o", "--overlay", "-S", "--scratch", "--app",
	}
)

// leavesOutWorkingDir reads a runtime's options, which end at the image's name.
func leavesOutWorkingDir(words []string) bool {
	for len(words) > 0 {
		option, value, hasValue := strings.Cut(words[0], "=")
		words = words[1:]
		if !hasValue && slices.Contains(optionsWithValue, option) && len(words) > 0 {
			value, words = words[0], words[1:]
		}
		switch {
		case slices.Contains(containOptions, option):
			return true
		case option == "--no-mount" && slices.Contains(strings.Split(value, ","), "cwd"):
			return true
		case !strings.HasPrefix(option, "-") && !slices.Contains(runtimeVerbs, option):
			return false
		}
	}
	return false
}
