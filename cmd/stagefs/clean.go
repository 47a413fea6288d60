package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"stagefs/internal/cachedir"
	"stagefs/internal/config"
	"stagefs/internal/control"
	"stagefs/internal/keeper"
)

func init() { register(newCleanCommand) }

func newCleanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clean",
		Short: "Give the cache's disk space back",
		Long: `Remove everything from the cache that is not open or pinned, and what killed jobs left
behind. It works whether or not anything is mounted, and never changes your files on an origin.`,
		Example: "  stagefs clean --cache-dir /local/cache",
		Args:    argumentCount(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return clean(cmd) },
	}
	config.AddFlags(cmd.Flags(), config.CacheDir)
	return cmd
}

func clean(cmd *cobra.Command) error {
	settings, err := loadSettings(cmd)
	if err != nil {
		return err
	}
	dir, err := cachedir.Check(settings.CacheDir, cachedir.Use{Sized: true})
	if err != nil {
		return err
	}
	if entries, err := os.ReadDir(dir); errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "There is no cache in %s.\n", dir)
		return err
	}
	if err := cachedir.Prepare(dir); err != nil && !cachedir.DiskFault(err) {
		return err
	}
	cachedir.Sweep(dir)
	// A daemon started for this has room for all that is there, so that it counts it all.
	tally, err := keeper.Clean(control.CacheSpec{Dir: control.Path(dir), Size: &control.Size{Percent: 100}})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "Removed %s from %s%s.\n", amount(tally), dir, leftInUse(tally))
	return err
}
