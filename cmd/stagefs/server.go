package main

import (
	"os"

	"github.com/spf13/cobra"

	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/server"
)

func init() { register(newServerCommand) }

func newServerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    keeper.ServerCommand + " CACHE",
		Short:  "Serve the mounts of one job; started by their keeper",
		Hidden: true,
		Args:   argumentCount(1, 1),
		RunE:   func(_ *cobra.Command, args []string) error { return keeper.RunChild(args[0], runServer) },
	}
}

func runServer(spec control.CacheSpec, parent *os.File) error {
	return server.Run(spec, buildVersion(), parent)
}
