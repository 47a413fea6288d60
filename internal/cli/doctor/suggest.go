package doctor

import (
	"cmp"
	"slices"
	"strings"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
)

// suggestRun writes the `run` command that suits the findings, and a sentence about it. It leaves the
// origins' modes as they were given, since only the user knows what the job writes.
func suggestRun(r Request, origins []config.Origin, limits []string, findings []finding) string {
	levels := map[string]level{}
	var betterCache control.Path
	for _, f := range findings {
		levels[f.Topic] = f.Level
		betterCache = cmp.Or(betterCache, f.CacheDir)
	}
	flags := slices.Clone(limits)
	if dir := cmp.Or(betterCache, r.Cache.Dir); string(dir) != config.Defaults().CacheDir {
		flags = append(flags, "--cache-dir", report.ShellWord(dir))
	}
	command := func(words ...string) string {
		return strings.Join(slices.Concat([]string{"stagefs run"}, words, flags, []string{"-- COMMAND"}), " ") + "\n\n"
	}
	stopsRun := func(f finding) bool { return f.Level == failure && (f.Topic != cacheTopic || betterCache == "") }
	hasDisk := levels[cacheTopic] != failure || betterCache != ""
	switch {
	case levels[takeoverTopic] == failure && levels[stageInTopic] != warning && hasDisk:
		return command("--stage-in DATASET") + "Run jobs on this node like that. Without a mount, only whole copies work.\n\n"
	case slices.ContainsFunc(findings, stopsRun):
		return "There is no command to run yet: see the lines that start with FAIL.\n\n"
	case levels[namespacesTopic] == warning:
		flags = append(flags, "--no-namespace")
	}
	words := []string{"--auto --scratch auto"}
	for _, origin := range origins {
		words = append(words, report.ShellWord(control.Path(origin.String())))
	}
	return command(words...) + "Run jobs on this node like that. Most of the gain comes from naming each tree\n" +
		"that the job only reads as DIR:static, before the --.\n\n"
}
