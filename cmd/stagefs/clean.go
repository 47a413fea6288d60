package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"stagefs/internal/cli/config"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/siblings"
)

func init() { register(newCleanCommand) }

func newCleanCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "clean",
		Short: "Give the cache's disk space back",
		Long: `Remove everything from the cache that is not open or pinned, the idle trees of --stage-in, and
what killed jobs left behind. It works whether or not anything is mounted, and never changes your
files on an origin. Outputs that a job could not stage out stay, unless you add --force.

Root also cleans the users' caches on the same disk, each as its owner. --force reaches
only the cache that --cache-dir names, which for root may be a user's.`,
		Example: "  stagefs clean --cache-dir /local/cache",
		Args:    argumentCount(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return clean(cmd, force) },
	}
	cmd.Flags().BoolVar(&force, "force", false, "also remove outputs that could not be staged out, which may be the only copy")
	config.AddFlags(cmd.Flags(), config.CacheDir)
	return cmd
}

func clean(cmd *cobra.Command, force bool) error {
	settings, err := loadSettings(cmd)
	if err != nil {
		return err
	}
	dir, err := cachedir.Check(settings.CacheDir, cachedir.Use{Sized: true})
	if err != nil {
		return err
	}
	ofUsers := siblings.OfUsers(dir)
	if len(ofUsers) == 1 && ofUsers[0].Dir == dir {
		return cleanUsers(cmd, ofUsers, force)
	}
	return errors.Join(cleanOwn(cmd, dir, force), cleanUsers(cmd, ofUsers, false))
}

func cleanOwn(cmd *cobra.Command, dir string, force bool) error {
	if isMissingOrEmpty(dir) {
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "There is no cache in %s.\n", dir)
		return err
	}
	if err := cachedir.Prepare(dir); err != nil && !cachedir.DiskFault(err) {
		return err
	}
	warn(cmd, cachedir.Sweep(dir)...)
	if err := cleanOutputs(cmd.OutOrStdout(), dir, force); err != nil {
		return err
	}
	tally, err := keeper.Clean(dir)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), removedFrom(dir, tally))
	return err
}

func removedFrom(dir string, tally control.Tally) string {
	return fmt.Sprintf("Removed %s from %s%s.", amount(tally), dir, leftInUse(tally))
}

func isMissingOrEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	return len(entries) == 0
}
