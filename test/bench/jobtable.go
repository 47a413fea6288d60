package main

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

// way is how a job gets at its files.
type way string

const (
	onOrigin       way = "Origin"
	rcloneFirst    way = "rclone, first job"
	rcloneNext     way = "rclone, next job"
	fromCopy       way = "A plain copy"
	fromTar        way = "A tar archive"
	fromImage      way = "SquashFS image, copied first"
	firstJob       way = "stagefs, first job"
	tracedJob      way = "stagefs, new node with a trace"
	nextJob        way = "stagefs, next job"
	directoryFirst way = "Staged directory, first job"
	directoryNext  way = "Staged directory, next job"
	archiveFirst   way = "Staged archive, first job"
	archiveNext    way = "Staged archive, next job"
	onLocalDisk    way = "Local disk"
)

const (
	rcloneLine    = "`rclone mount DIR MNT; JOB`"
	cacheLine     = "`stagefs run DIR:ro -- JOB`"
	directoryLine = "`stagefs run --stage-in DIR -- JOB`"
	archiveLine   = "`stagefs run --stage-in DIR.tar=DIR -- JOB`"
)

// ways has the order of the tables, the README's command lines and the chart's colours.
var ways = []struct {
	way          way
	line, colour string
}{
	{onOrigin, "`JOB`", "#8c959f"},
	{rcloneFirst, rcloneLine, "#d4a72c"},
	{rcloneNext, rcloneLine, "#d4a72c"},
	{fromCopy, "`cp -r DIR LOCAL; JOB`", "#a475f9"},
	{fromTar, "`tar -C LOCAL -xf DIR.tar; JOB`", "#a475f9"},
	{fromImage, "`cp IMAGE LOCAL; mount -o loop ...; JOB`", "#a475f9"},
	{firstJob, cacheLine, "#54aeff"},
	{tracedJob, cacheLine, "#54aeff"},
	{nextJob, cacheLine, "#0969da"},
	{directoryFirst, directoryLine, "#4ac26b"},
	{directoryNext, directoryLine, "#1a7f37"},
	{archiveFirst, archiveLine, "#4ac26b"},
	{archiveNext, archiveLine, "#1a7f37"},
	{onLocalDisk, "`JOB`", "#57606a"},
}

// The first columns of the table of jobs.
const jobColumn, wayColumn, timeColumn = 0, 1, 2

// label names rclone with its version.
func (b *bench) label(w way) string {
	if rest, isRclone := strings.CutPrefix(string(w), "rclone"); isRclone {
		return b.rcloneName() + rest
	}
	return string(w)
}

var rcloneVersion = regexp.MustCompile(`^rclone [^,]*`)

func wayOf(label string) way { return way(rcloneVersion.ReplaceAllString(label, "rclone")) }

// jobTitles returns the jobs of a table in their order.
func jobTitles(jobs table) (titles []string) {
	for _, row := range jobs[1:] {
		titles = append(titles, row[jobColumn])
	}
	return slices.Compact(titles)
}

// mergeJobs gives each title the rows that were just measured, or else those that the page has.
func mergeJobs(titles []string, measured, earlier table) table {
	merged := table{measured[0]}
	for _, title := range titles {
		other := func(row []string) bool { return row[jobColumn] != title }
		rows := slices.DeleteFunc(slices.Clone(measured), other)
		if len(rows) == 0 {
			rows = slices.DeleteFunc(slices.Clone(earlier), other)
		}
		merged = append(merged, rows...)
	}
	return merged
}

// summarizeJobs turns the table of jobs into the README's, which has a column for each job, and the chart.
func summarizeJobs(jobs table) (headline table, groups []group) {
	titles := jobTitles(jobs)
	headline = table{append([]string{"Whole job", "Command"}, titles...)}
	for _, title := range titles {
		groups = append(groups, group{title: title})
	}
	for _, w := range ways {
		label, cells := "", slices.Repeat([]string{"-"}, len(titles))
		for _, row := range jobs[1:] {
			if wayOf(row[wayColumn]) != w.way {
				continue
			}
			at := slices.Index(titles, row[jobColumn])
			took, _ := time.ParseDuration(strings.ReplaceAll(row[timeColumn], " ", "")) // duration wrote it.
			label, cells[at] = row[wayColumn], row[timeColumn]
			groups[at].bars = append(groups[at].bars, bar{label, w.colour, took.Seconds()})
		}
		if label != "" {
			headline = append(headline, append([]string{label, w.line}, cells...))
		}
	}
	return headline, groups
}
