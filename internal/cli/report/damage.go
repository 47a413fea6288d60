package report

import (
	"fmt"

	"stagefs/internal/service/control"
)

// Damage is the part of the summary about files that may not hold what the job meant to write.
func Damage(outcomes []Outcome) (lines []string) {
	for _, o := range outcomes {
		lines = append(lines, o.labelled(o.writeLines()...)...)
		for _, kept := range o.Kept {
			lines = append(lines, fmt.Sprintf("%s may be incomplete, because %s. To restore the version before it: %s",
				printable(kept.Path), o.Ending.doubt(), restoreCommand(kept)))
		}
	}
	return lines
}

// MayHaveUnsavedFiles reports whether the job ended before its closed files were known to be on the origin.
func (o Outcome) MayHaveUnsavedFiles() bool {
	return o.Unsettled != nil && o.WrittenBytes > 0 && o.Spec.Scratch == nil
}

func (o Outcome) writeLines() (lines []string) {
	if o.SavesDiscarded > 0 {
		lines = append(lines, Count(o.SavesDiscarded, "failed save")+" discarded, leaving the old contents. --atomic names the files that are saved so")
	}
	for _, failure := range o.SaveErrors {
		lines = append(lines, PrintableMessage(failure))
	}
	if o.LostWrites > 0 {
		lines = append(lines, Count(o.LostWrites, "write")+" failed after the program had been told of success. Check these files:")
	}
	for _, failure := range o.WriteErrors {
		lines = append(lines, PrintableMessage(failure))
	}
	if o.DamagedFiles > 0 && o.Ending.Succeeded {
		lines = append(lines, "the job counts as failed, because the command may not have noticed that it lost data in "+Count(o.DamagedFiles, "file"))
	}
	if o.MayHaveUnsavedFiles() {
		lines = append(lines, fmt.Sprintf("the last files written may not have been saved: %v", o.Unsettled))
	}
	return lines
}

// doubt says why a save that was closed normally cannot be trusted.
func (e Ending) doubt() string {
	switch {
	case e.Signalled && e.Succeeded:
		return "the job got a signal while saving it"
	case e.Signalled:
		return "the job got a signal or failed around the time of the save"
	case e.Succeeded:
		return "the end of the save could not be confirmed"
	default:
		return "the job failed soon after saving it"
	}
}

func restoreCommand(kept control.KeptFile) string {
	return "mv " + ShellWord(kept.Previous) + " " + ShellWord(kept.Path)
}
