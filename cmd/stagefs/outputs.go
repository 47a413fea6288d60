package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/sys/errand"
)

// keptLimit bounds the look for kept outputs, since status must answer while the cache's disk hangs.
const keptLimit = 2 * time.Second

// findKeptOutputs looks in the cache directory of the command's settings. status PATH is about
// one path, and shows none.
func findKeptOutputs(cmd *cobra.Command) []cachedir.KeptOutputs {
	if cmd.Flags().NArg() > 0 {
		return nil
	}
	settings, _ := config.LoadWithin(cmd.Flags(), time.Second) // status has reported any problem.
	kept, _ := errand.Run(keptLimit, nil, func() ([]cachedir.KeptOutputs, error) {
		return cachedir.FindKeptOutputs(settings.CacheDir), nil
	})
	return kept
}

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
