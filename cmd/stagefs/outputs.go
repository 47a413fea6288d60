package main

import (
	"fmt"
	"io"

	"stagefs/internal/cli/report"
	"stagefs/internal/service/cachedir"
)

func writeKeptOutputs(out io.Writer, all []cachedir.KeptOutputs) error {
	for _, kept := range all {
		if _, err := fmt.Fprintln(out, report.KeptOutputs(kept)); err != nil {
			return err
		}
	}
	return nil
}

// cleanOutputs names the kept outputs in a cache directory, or with force removes them.
func cleanOutputs(out io.Writer, dir string, force bool) error {
	if !force {
		return writeKeptOutputs(out, cachedir.FindKeptOutputs(dir))
	}
	for _, removed := range cachedir.CleanOutputs(dir, force) {
		if _, err := fmt.Fprintln(out, removedOutputs(removed)); err != nil {
			return err
		}
	}
	return nil
}

func removedOutputs(removed cachedir.KeptOutputs) string {
	return fmt.Sprintf("Removed %s, %s, that a job did not finish staging out to %q.",
		report.Count(removed.Files, "file"), report.Size(removed.Bytes), removed.Destination)
}
