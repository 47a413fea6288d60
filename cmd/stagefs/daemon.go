package main

import (
	"errors"

	"github.com/spf13/cobra"

	"stagefs/internal/control"
	"stagefs/internal/daemon"
	"stagefs/internal/keeper"
)

func init() { register(newDaemonCommand) }

func newDaemonCommand() *cobra.Command {
	return &cobra.Command{
		Use:    keeper.DaemonCommand + " CACHE",
		Short:  "Serve the mounts of one cache; started by their keepers",
		Hidden: true,
		Args:   argumentCount(1, 1),
		RunE:   func(_ *cobra.Command, args []string) error { return keeper.RunDaemon(args[0], serveCache) },
	}
}

func serveCache(spec control.CacheSpec) error {
	// Keepers race to start a daemon, and all of them attach to the winner.
	if err := daemon.Run(spec, buildVersion()); !errors.Is(err, daemon.ErrBusy) {
		return err
	}
	return nil
}
