package main

import (
	"fmt"
	"io"

	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
)

// mostProblems keeps a list of a million wrong paths from filling a job's log.
const mostProblems = 20

func amount(t control.Tally) string {
	return fmt.Sprintf("%s (%s)", report.Count(t.Files, "file"), report.Size(t.Bytes))
}

func leftInUse(t control.Tally) string {
	if t.Skipped == 0 {
		return ""
	}
	return fmt.Sprintf(", and left %s open or pinned", report.Count(t.Skipped, "file"))
}

// problemPrinter prints the first few paths that fail.
type problemPrinter struct {
	to    io.Writer
	count int64
}

// Fail is part of client.Observer.
func (p *problemPrinter) Fail(problem string) {
	p.count++
	if p.count <= mostProblems {
		fmt.Fprintln(p.to, "stagefs:", problem)
	}
}

// result is the error for the command to end with. It is silent if every failure has been printed.
func (p *problemPrinter) result(t control.Tally) error {
	switch {
	case t.Failed > min(p.count, mostProblems):
		return fmt.Errorf("%s failed in all", report.Count(t.Failed, "path"))
	case t.Failed > 0:
		return exitError{code: exitFailure}
	}
	return nil
}
