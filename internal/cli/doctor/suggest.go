package doctor

import (
	"slices"
	"strings"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
)

// suggestRun writes a `run` command that suits the findings. Without origins it caches every network mount.
func suggestRun(r Request, origins []config.Origin, findings []finding) string {
	words := []string{"stagefs run"}
	for _, origin := range origins {
		words = append(words, report.ShellWord(control.Path(origin.String())))
	}
	if len(origins) == 0 {
		words = append(words, "--auto")
	}
	if string(r.Cache.Dir) != config.Defaults().CacheDir {
		words = append(words, "--cache-dir "+report.ShellWord(r.Cache.Dir))
	}
	if warnsOf(findings, namespacesTopic) {
		words = append(words, "--no-namespace")
	}
	if warnsOf(findings, tmpTopic) {
		words = append(words, "--scratch 10%")
	}
	return "\nTo use the cache in a job on this node:\n\n" + wrapCommand(append(words, "-- COMMAND"))
}

func warnsOf(findings []finding, topic string) bool {
	return slices.ContainsFunc(findings, func(f finding) bool { return f.Topic == topic && f.Level == warning })
}

// wrapCommand breaks a command with backslashes, so that it fits the page and can still be pasted.
func wrapCommand(words []string) string {
	const continuation = " \\"
	lines := []string{"  " + words[0]}
	for _, word := range words[1:] {
		longer := lines[len(lines)-1] + " " + word
		if len(longer+continuation) <= pageWidth {
			lines[len(lines)-1] = longer
		} else {
			lines = append(lines, "    "+word)
		}
	}
	return strings.Join(lines, continuation+"\n") + "\n"
}
