package job

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"stagefs/internal/control"
)

// manyRechecks is the number of needless round trips from which a hint is worth its line.
const manyRechecks = 200

// outcome is how one mount fared.
type outcome struct {
	control.MountStatus
	spec      control.MountSpec
	err       error // why there are no figures
	unsettled error // why saves may not have reached the origin
}

// summarize gives one line for each mount, and one for each thing to act on.
func summarize(outcomes []outcome) (lines []string) {
	var scratch []string
	for _, o := range outcomes {
		switch {
		case o.spec.Scratch != nil:
			scratch = o.scratchLines()
		case o.err != nil:
			lines = append(lines, fmt.Sprintf("%s: no figures: %v", printable(string(o.spec.Origin)), o.err))
		default:
			for _, line := range append([]string{o.traffic()}, o.advice()...) {
				lines = append(lines, printable(string(o.spec.Origin))+": "+line)
			}
		}
	}
	return append(lines, scratch...)
}

func (o outcome) traffic() string {
	read, written := o.HitBytes+o.MissBytes, ""
	if o.WrittenBytes > 0 {
		written = ", " + size(o.WrittenBytes) + " written"
	}
	switch {
	case read > 0:
		return fmt.Sprintf("%d%% hit rate on %s read, %s fetched%s", 100*o.HitBytes/read, size(read), size(o.FetchedBytes), written)
	case written != "" || o.FetchedBytes > 0:
		return fmt.Sprintf("served no reads, %s fetched%s", size(o.FetchedBytes), written)
	case o.spec.Point != o.spec.Origin:
		return "served no reads. Outside containers, only paths that start with $STAGEFS_ROOT are cached"
	default:
		return "served no reads. Does the command use this path?"
	}
}

func (o outcome) advice() (lines []string) {
	if o.BypassBytes > 0 {
		lines = append(lines, size(o.BypassBytes)+" was read without being cached, for want of room. "+
			"Raise --cache-size, lower --min-free, or choose a larger disk with --cache-dir")
	}
	if o.SavesDiscarded > 0 {
		lines = append(lines, count(o.SavesDiscarded, "failed save")+" discarded, leaving the old contents. --atomic names the files that are saved so")
	}
	for _, failure := range o.SaveErrors {
		lines = append(lines, printable(failure))
	}
	if o.unsettled != nil && o.WrittenBytes > 0 {
		lines = append(lines, fmt.Sprintf("the last files written may not have been saved: %v", o.unsettled))
	}
	if o.EscapingLinks > 0 {
		lines = append(lines, count(o.EscapingLinks, "symbolic link")+" led out of the cache. Name the folders that such symlinks point into as origins too")
	}
	if o.Outages > 0 {
		lines = append(lines, "the origin was unreachable "+count(o.Outages, "time")+". --timeout sets how long calls wait for it")
	}
	if o.Rechecks >= manyRechecks && o.spec.TTL != control.Forever {
		fix := "A longer --ttl would save them, if no other node changes these files meanwhile"
		if o.Changes == 0 && !o.spec.ReadOnly {
			fix = "Nothing was written: add :ro to the origin, or set --ttl, to save them"
		}
		lines = append(lines, count(o.Rechecks, "round trip")+" to the origin found nothing new. "+fix)
	}
	return lines
}

func (o outcome) scratchLines() []string {
	if o.Scratch == nil {
		return []string{fmt.Sprint("scratch: no figures: ", o.err)}
	}
	lines := []string{fmt.Sprintf("scratch: peak %s of %s", size(o.Scratch.PeakBytes), size(o.Scratch.LimitBytes))}
	if o.Scratch.Refusals > 0 {
		lines = append(lines, fmt.Sprintf(`scratch: %s got "No space left on device" at the limit of %s. Ask for more with --scratch`,
			count(o.Scratch.Refusals, "call"), size(o.Scratch.LimitBytes)))
	}
	return lines
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func count(n int64, noun string) string { return english.Plural(int(n), noun, "") }

// printable keeps a file's name from starting a line or steering the terminal.
func printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}
