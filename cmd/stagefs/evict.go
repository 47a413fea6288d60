package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"stagefs/internal/client"
)

func init() { register(newEvictCommand) }

func newEvictCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "evict PATH...",
		Short: "Forget what is cached under some paths",
		Long: `Forget the data and metadata under each PATH in a mount, pinned or not. The origin is
untouched. Use it to free room, or to see a change before --ttl runs out.`,
		Example: "  stagefs evict /mnt/data/old-split",
		Args:    argumentCount(1, -1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			problems := problemPrinter{to: cmd.ErrOrStderr()}
			tally := client.Evict(paths, problems.Fail)
			if tally.Files > 0 || tally.Failed == 0 {
				fmt.Fprintf(cmd.OutOrStdout(), "Evicted %s%s.\n", amount(tally), leftInUse(tally))
			}
			return problems.result(tally)
		},
	}
	ignoreCacheDir(cmd)
	return cmd
}
