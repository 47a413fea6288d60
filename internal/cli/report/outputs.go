package report

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"stagefs/internal/cli/job/stageout"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
)

// maxNamedOutputs is how many paths with one kind of problem are named. The rest are counted.
const maxNamedOutputs = 20

// StagedOut is how a delivery of outputs has ended.
type StagedOut struct {
	stageout.Result
	Local, Destination string
	NoOverlay          string        // why the job had to write in Local by that name, if it had to
	Earlier            bool          // the outputs are those that an earlier job left
	RoundTrip          time.Duration // to the destination's server
}

// Complete tells whether all that the job wrote is in the destination, under the job's own names.
func (s StagedOut) Complete() bool { return len(s.Left)+len(s.Conflicts)+len(s.Partial) == 0 }

// Summary says what has left the node.
func (s StagedOut) Summary() string {
	line := fmt.Sprintf("staged out %s, %s, to %s", Count(s.Files, "file"), Size(s.Bytes), printable(s.Destination))
	if s.Removed > 0 {
		line += ", and removed " + Count(s.Removed, "name") + " there"
	}
	switch {
	case s.Earlier:
		return "an earlier job left outputs on this node: " + line
	case s.NoOverlay != "":
		return fmt.Sprintf("%s. Only $STAGEFS_OUT was staged, because there is no overlay (%s)", line, PrintableMessage(s.NoOverlay))
	}
	return line
}

// Unstaged is the summary's line for a job that wrote to its destination itself.
func Unstaged(destination, why string) string {
	return fmt.Sprintf("outputs were written straight to %s, because %s", printable(destination), PrintableMessage(why))
}

// Warnings names what has not arrived as the job left it, and says what to do.
func (s StagedOut) Warnings() []string {
	lines := slices.Concat(
		nameProblems(s.Stale, "was removed by the job, but not from the --stage-out directory"),
		s.nameAsides(s.Previous, "may be incomplete, because the job failed or got a signal around the time of the save. To restore the version before it"),
		s.nameAsides(s.Partial, "was left as it was, because the job's new version may have been cut short. To use that anyway"),
		s.nameAsides(s.Conflicts, "was written by someone else meanwhile, so both versions are kept. To use the job's"),
		nameProblems(s.Left, "was not staged out"),
	)
	if len(s.Left) > 0 {
		node, _ := os.Hostname()
		advice := nextRun
		if s.Earlier {
			advice = "Save what you need of it"
		}
		lines = append(lines, fmt.Sprintf("what was not staged out is kept on this node, %s. %s", printable(node), howToSave(advice, s.Local, s.Destination)))
	}
	if s.DiskFull {
		lines = append(lines, "the local disk was full during the job, so writes of outputs may have failed. Choose a larger one with --cache-dir")
	}
	return lines
}

func nameProblems(problems []stageout.Problem, what string) []string {
	return nameFirst(problems, func(p stageout.Problem) string {
		return fmt.Sprintf("%q %s: %s", p.Path, what, PrintableMessage(p.Cause))
	})
}

func (s StagedOut) nameAsides(asides []stageout.Aside, what string) []string {
	word := func(name string) string { return ShellWord(control.Path(filepath.Join(s.Destination, name))) }
	return nameFirst(asides, func(a stageout.Aside) string {
		return fmt.Sprintf("%q %s: mv %s %s", a.Path, what, word(a.Other), word(a.Path))
	})
}

func nameFirst[T any](all []T, describe func(T) string) (lines []string) {
	for _, one := range all[:min(len(all), maxNamedOutputs)] {
		lines = append(lines, describe(one))
	}
	if more := len(all) - len(lines); more > 0 {
		lines = append(lines, "the same goes for "+Count(int64(more), "more path"))
	}
	return lines
}

// nextRun comes before howToSave. A killed job's outputs may hold an overlay's whiteouts until a run has
// tried to deliver them, and cp would put those devices in the place of files.
const nextRun = "Your next `stagefs run` on this node delivers it. If that does not, save it"

func howToSave(advice, local, destination string) string {
	return fmt.Sprintf("%s with `cp -RP --preserve=timestamps %s %s`, and then remove it with `stagefs clean --force`",
		advice, ShellWord(control.Path(local+"/.")), ShellWord(control.Path(destination+"/")))
}

// KeptOutputs describes what an ended job could not stage out.
func KeptOutputs(kept cachedir.KeptOutputs) string {
	return fmt.Sprintf("Kept: %s, %s, that a job did not finish staging out. %s.",
		Count(kept.Files, "file"), Size(kept.Bytes), howToSave(nextRun, string(kept.Path), string(kept.Destination)))
}
