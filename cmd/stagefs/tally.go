package main

import (
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"stagefs/internal/control"
)

// mostProblems keeps a list of a million wrong paths from filling a job's log.
const mostProblems = 20

func fileCount(n int64) string {
	if n == 1 {
		return "1 file"
	}
	return humanize.Comma(n) + " files"
}

func amount(t control.Tally) string {
	return fmt.Sprintf("%s (%s)", fileCount(t.Files), humanize.IBytes(uint64(t.Bytes)))
}

func leftInUse(t control.Tally) string {
	if t.Skipped == 0 {
		return ""
	}
	return fmt.Sprintf(", and left %s open or pinned", fileCount(t.Skipped))
}

// problemPrinter prints the first few paths that fail.
type problemPrinter struct {
	to    io.Writer
	count int64
}

// Fail is part of client.Observer.
func (p *problemPrinter) Fail(problem string) {
	if p.count++; p.count <= mostProblems {
		fmt.Fprintln(p.to, "stagefs:", problem)
	}
}

// result is the command's own, once all problems are printed.
func (p *problemPrinter) result(t control.Tally) error {
	switch {
	case t.Failed > min(p.count, mostProblems):
		return fmt.Errorf("%s paths failed in all", humanize.Comma(t.Failed))
	case t.Failed > 0:
		return exitError{code: exitFailure}
	}
	return nil
}
