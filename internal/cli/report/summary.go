package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"stagefs/internal/service/control"
)

// idleRechecks allows for a mount that nothing uses, which still asks about its own root.
const idleRechecks = 5

// Ending is how a job's command ended.
type Ending struct {
	At        time.Time
	Succeeded bool // it exited with 0
	Signalled bool // it got a signal that could make a program abandon a save
}

// Outcome is how one of a job's mounts fared.
type Outcome struct {
	control.MountStatus
	Spec      control.MountSpec
	Ending    Ending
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
			lines = append(lines, o.labelled(o.traffic())...)
			lines = append(lines, o.labelled(o.shareLines()...)...)
			lines = append(lines, o.labelled(o.advice()...)...)
		}
	}
	return slices.Concat(lines, scratch, Damage(outcomes))
}

// labelled puts the mount's name in front of each line.
func (o Outcome) labelled(lines ...string) (labelled []string) {
	name := printable(o.Spec.Origin)
	if o.Spec.Scratch != nil {
		name = "scratch"
	}
	for _, line := range lines {
		labelled = append(labelled, name+": "+line)
	}
	return labelled
}

func (o Outcome) traffic() string {
	read := o.HitBytes + o.MissBytes
	unused := read+o.FetchedBytes+o.Opens+o.Changes+o.EscapingLinks == 0 && o.Rechecks <= idleRechecks
	switch {
	case unused && o.Spec.Point != o.Spec.Origin:
		return "served no reads. Outside containers, only paths that start with $STAGEFS_ROOT are cached"
	case unused:
		return "served no reads. Does the command use this path?"
	}
	var parts []string
	if o.Opens > 0 {
		parts = append(parts, Count(o.Opens, "file")+" opened")
	}
	if read > 0 {
		parts = append(parts, fmt.Sprintf("%s read (%s already cached; rereads from memory not counted)", Size(read), percent(o.cachedBefore(), read)))
	}
	if read+o.FetchedBytes > 0 {
		parts = append(parts, Size(o.FetchedBytes)+" fetched")
	}
	if o.WrittenBytes > 0 {
		parts = append(parts, Size(o.WrittenBytes)+" written")
	} else if o.Changes > 0 {
		parts = append(parts, Count(o.Changes, "change"))
	}
	return strings.Join(append(parts, waited(o.MountStatus)), ", ")
}

// cachedBefore is how much of what was read an earlier job had left in the cache. What this one
// has prefetched, or has read twice, is a hit too, so hits alone would be too many.
func (o Outcome) cachedBefore() int64 {
	brought := o.FetchedBytes
	if o.Share != nil {
		brought += o.Share.ReceivedBytes
	}
	return max(0, min(o.HitBytes, o.HitBytes+o.MissBytes-brought))
}

func waited(m control.MountStatus) string {
	return fmt.Sprintf("%.1f s spent waiting for the origin", m.WaitedSeconds)
}

func (o Outcome) advice() (lines []string) {
	if o.BypassBytes > 0 {
		lines = append(lines, Size(o.BypassBytes)+" was read without being cached, for want of room. "+
			"Raise --cache-size, lower --min-free, or choose a larger disk with --cache-dir")
	}
	lines = append(lines, o.linkAdvice()...)
	if o.Outages > 0 {
		lines = append(lines, "the origin was unreachable "+Count(o.Outages, "time")+". --timeout sets how long calls wait for it")
	}
	if o.StaleAnswers > 0 {
		lines = append(lines, Count(o.StaleAnswers, "stale answer")+" came from the cache while the origin was down. "+
			"The job may have missed changes that other nodes made then")
	}
	if o.Usage != nil && len(o.Usage.Uncompiled) > 0 {
		lines = append(lines, bytecodeAdvice(string(o.Spec.Origin), o.Usage.Uncompiled...))
	}
	return lines
}

func (o Outcome) scratchLines() []string {
	if o.Scratch == nil {
		return []string{fmt.Sprint("scratch: no figures: ", o.Err)}
	}
	lines := []string{"scratch: peak " + partOfScratch(o.Scratch.PeakBytes, o.Scratch)}
	if o.Scratch.Refusals > 0 {
		lines = append(lines, fmt.Sprintf(`scratch: %s got "No space left on device" at the limit of %s. Ask for more with --scratch`,
			Count(o.Scratch.Refusals, "call"), Size(o.Scratch.LimitBytes)))
	}
	return lines
}

// partOfScratch leaves out the limit of a scratch that has no size.
func partOfScratch(bytes int64, scratch *control.ScratchStatus) string {
	if scratch.LimitBytes == 0 {
		return Size(bytes)
	}
	return Size(bytes) + " of " + Size(scratch.LimitBytes)
}
