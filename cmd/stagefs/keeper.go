package main

import (
	"github.com/spf13/cobra"

	"stagefs/internal/service/keeper"
)

func init() { register(newKeeperCommand) }

func newKeeperCommand() *cobra.Command {
	return &cobra.Command{
		Use:    keeper.Command + " OPTIONS",
		Short:  "Keep one mount; started by mount and prolog",
		Hidden: true,
		Args:   argumentCount(1, 1),
		RunE:   func(_ *cobra.Command, args []string) error { return keeper.RunDetached(args[0]) },
	}
}
