package report

import (
	"fmt"

	"stagefs/internal/cli/job/stageout"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
)

// maxNamedOutputs is how many paths with a problem are named. The rest are counted.
const maxNamedOutputs = 20

// StagedOut is how a job's --stage-out has ended.
type StagedOut struct {
	stageout.Result
	Local, Destination string
}

// Summary is the stage-out's line in the job's summary.
func (s StagedOut) Summary() string {
	return fmt.Sprintf("staged out %s, %s, to %s", Count(s.Files, "file"), Size(s.Bytes), printable(control.Path(s.Destination)))
}

// Warnings names what has not arrived, and says how to save it.
func (s StagedOut) Warnings() (lines []string) {
	if s.Removed {
		lines = append(lines, "$STAGEFS_OUT itself was removed. What had been staged out by then stays, and nothing else was copied")
	}
	lines = append(lines, nameProblems(s.Stale, "was removed by the job, but not from the --stage-out directory")...)
	lines = append(lines, nameProblems(s.Left, "was not staged out")...)
	if len(s.Left) > 0 {
		lines = append(lines, "what was not staged out is kept on this node. "+howToSave(s.Local, s.Destination))
	}
	return lines
}

func nameProblems(problems []stageout.Problem, what string) (lines []string) {
	named := problems[:min(len(problems), maxNamedOutputs)]
	for _, problem := range named {
		lines = append(lines, fmt.Sprintf("%q %s: %s", problem.Path, what, PrintableMessage(problem.Err.Error())))
	}
	if more := len(problems) - len(named); more > 0 {
		lines = append(lines, "the same goes for "+Count(int64(more), "more path"))
	}
	return lines
}

func howToSave(local, destination string) string {
	return fmt.Sprintf("Save it with `cp -RP --preserve=timestamps %s %s`, and then remove it with `stagefs clean --force`",
		ShellWord(control.Path(local+"/.")), ShellWord(control.Path(destination+"/")))
}

// KeptOutputs describes what an ended job could not stage out.
func KeptOutputs(kept cachedir.KeptOutputs) string {
	return fmt.Sprintf("Kept: %s, %s, that a job did not finish staging out. %s.",
		Count(kept.Files, "file"), Size(kept.Bytes), howToSave(string(kept.Path), string(kept.Destination)))
}
