package config

import (
	"regexp"
	"slices"
	"strings"
)

// treeSeparator is a line break, or the commas and spaces before a path that starts with / or ~. Any
// other comma or space is a part of a path.
var treeSeparator = regexp.MustCompile(`[\s,]*\n\s*|[\s,]+(/|~/)`)

// splitTrees cuts a variable, or a string in a config file, into values of --stage-in.
func splitTrees(text string) []string {
	return strings.Split(treeSeparator.ReplaceAllString(strings.TrimSpace(text), "\x00$1"), "\x00")
}

func withoutEmpty(words []string) []string {
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return word == "" })
}

// expandTrees is expand for the values of --stage-in.
func expandTrees(words []string) given {
	expanded := withoutEmpty(words)
	for i, word := range expanded {
		var err error
		expanded[i], err = expand(word)
		if err != nil {
			return given{words: []string{word}, err: err}
		}
	}
	return given{words: expanded}
}
