package main

import (
	"context"

	"github.com/spf13/cobra"

	"stagefs/internal/cli/job/hooks"
)

func init() { register(newEpilogCommand) }

func newEpilogCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "epilog",
		Short: "Remove a job's mounts and scratch, as a scheduler's hook",
		Long: `As root, finish the job's pending saves and remove all that prolog made for it, dead mounts
included. Cached data stays for the next job. The exit status is always 0, also for a job
that had no prolog.`,
		Example: `  stagefs epilog
  stagefs epilog --job "$1"`,
	}
	ignoreCacheDir(cmd) // One script may give it to both hooks.
	var h hook
	h.attach(cmd, func(ctx context.Context, _ []string, _ bool) []string { return hooks.Epilog(ctx, h.job) })
	return cmd
}
