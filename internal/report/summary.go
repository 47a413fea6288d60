package report

import (
	"fmt"

	"stagefs/internal/control"
)

// manyRechecks is the number of needless round trips from which a hint is worth its line.
const manyRechecks = 200

// Outcome is how one of a job's mounts fared.
type Outcome struct {
	control.MountStatus
	Spec      control.MountSpec
	Err       error // why there are no figures
	Unsettled error // why saves may not have reached the origin
}

// Summary is what `run` ends with: a line for each mount, and one for each thing to act on.
func Summary(outcomes []Outcome) (lines []string) {
	var scratch []string
	for _, o := range outcomes {
		switch {
		case o.Spec.Scratch != nil:
			scratch = o.scratchLines()
		case o.Err != nil:
			lines = append(lines, fmt.Sprintf("%s: no figures: %v", printable(o.Spec.Origin), o.Err))
		default:
			for _, line := range append([]string{o.traffic()}, o.advice()...) {
				lines = append(lines, printable(o.Spec.Origin)+": "+line)
			}
		}
	}
	return append(lines, scratch...)
}

func (o Outcome) traffic() string {
	read, written := o.HitBytes+o.MissBytes, ""
	if o.WrittenBytes > 0 {
		written = ", " + Size(o.WrittenBytes) + " written"
	}
	switch {
	case read > 0:
		return fmt.Sprintf("%s hit rate on %s read, %s fetched%s", percent(o.HitBytes, read), Size(read), Size(o.FetchedBytes), written)
	case written != "" || o.FetchedBytes > 0:
		return fmt.Sprintf("served no reads, %s fetched%s", Size(o.FetchedBytes), written)
	case o.Spec.Point != o.Spec.Origin:
		return "served no reads. Outside containers, only paths that start with $STAGEFS_ROOT are cached"
	default:
		return "served no reads. Does the command use this path?"
	}
}

func (o Outcome) advice() (lines []string) {
	if o.BypassBytes > 0 {
		lines = append(lines, Size(o.BypassBytes)+" was read without being cached, for want of room. "+
			"Raise --cache-size, lower --min-free, or choose a larger disk with --cache-dir")
	}
	if o.SavesDiscarded > 0 {
		lines = append(lines, Count(o.SavesDiscarded, "failed save")+" discarded, leaving the old contents. --atomic names the files that are saved so")
	}
	for _, failure := range o.SaveErrors {
		lines = append(lines, printable(failure))
	}
	if o.Unsettled != nil && o.WrittenBytes > 0 {
		lines = append(lines, fmt.Sprintf("the last files written may not have been saved: %v", o.Unsettled))
	}
	if o.EscapingLinks > 0 {
		lines = append(lines, Count(o.EscapingLinks, "symbolic link")+" led out of the cache. Name the folders that such symlinks point into as origins too")
	}
	if o.Outages > 0 {
		lines = append(lines, "the origin was unreachable "+Count(o.Outages, "time")+". --timeout sets how long calls wait for it")
	}
	if o.Rechecks >= manyRechecks && o.Spec.TTL != control.Forever {
		fix := "A longer --ttl would save them, if no other node changes these files meanwhile"
		if o.Changes == 0 && !o.Spec.ReadOnly {
			fix = "Nothing was written: add :ro to the origin, or set --ttl, to save them"
		}
		lines = append(lines, Count(o.Rechecks, "round trip")+" to the origin found nothing new. "+fix)
	}
	return lines
}

func (o Outcome) scratchLines() []string {
	if o.Scratch == nil {
		return []string{fmt.Sprint("scratch: no figures: ", o.Err)}
	}
	lines := []string{fmt.Sprintf("scratch: peak %s of %s", Size(o.Scratch.PeakBytes), Size(o.Scratch.LimitBytes))}
	if o.Scratch.Refusals > 0 {
		lines = append(lines, fmt.Sprintf(`scratch: %s got "No space left on device" at the limit of %s. Ask for more with --scratch`,
			Count(o.Scratch.Refusals, "call"), Size(o.Scratch.LimitBytes)))
	}
	return lines
}
