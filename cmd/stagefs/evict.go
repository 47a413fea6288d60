package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"stagefs/internal/cli/client"
	"stagefs/internal/cli/config"
)

func init() { register(newEvictCommand) }

func newEvictCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "evict PATH...",
		Short: "Forget what is cached under some paths",
		Long: `Forget the data and metadata under each PATH in a mount, pinned or not. The origin is
untouched. Use it to free room, or to see a change before --ttl runs out. It also removes the
idle trees of --stage-in whose source or directory is there.
With no mount, PATH is the path on the origin, and the cache is that of --cache-dir.`,
		Example: "  stagefs evict /mnt/data/old-split",
		Args:    argumentCount(1, -1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			problems := problemPrinter{to: cmd.ErrOrStderr()}
			cache, onOrigins, rest := sortPaths(cmd, paths)
			tally := client.Evict(rest, problems.Fail)
			unmounted, err := cache.Evict(onOrigins)
			if err != nil {
				return err
			}
			tally.Files += unmounted.Files
			tally.Bytes += unmounted.Bytes
			tally.Skipped += unmounted.Skipped
			if tally.Files > 0 || tally.Failed == 0 {
				fmt.Fprintf(cmd.OutOrStdout(), "Evicted %s%s.\n", amount(tally), leftInUse(tally))
			}
			return problems.result(tally)
		},
	}
	config.AddFlags(cmd.Flags(), config.CacheDir)
	return cmd
}
