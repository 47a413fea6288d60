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

func (o Outcome) writeLines() (lines []string) {
	if o.LostWrites > 0 {
		lines = append(lines, Count(o.LostWrites, "write")+" failed after the program had been told of success. Check these files:")
	}
	for _, failure := range o.WriteErrors {
		lines = append(lines, PrintableMessage(failure))
	}
	mayHaveSaves := o.WrittenBytes > 0 && o.Spec.Scratch == nil
	if o.Unsettled != nil && mayHaveSaves {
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
		return "the job failed within a minute of saving it"
	}
}

func restoreCommand(kept control.KeptFile) string {
	return "mv " + ShellWord(kept.Previous) + " " + ShellWord(kept.Path)
}
