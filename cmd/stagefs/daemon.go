package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/service/daemon"
	"stagefs/internal/service/keeper"
)

func init() { register(newDaemonCommand) }

func newDaemonCommand() *cobra.Command {
	return &cobra.Command{
		Use:    keeper.DaemonCommand + " CACHE",
		Short:  "Keep the ledger of one cache; started by the keepers of its mounts",
		Hidden: true,
		Args:   argumentCount(1, 1),
		RunE:   func(_ *cobra.Command, args []string) error { return keeper.RunChild(args[0], runDaemon) },
	}
}

// runDaemon runs the daemon. If that fails, it tells the keeper that started it why.
func runDaemon(spec control.CacheSpec, parent *os.File) error {
	defer parent.Close()
	err := daemon.Run(spec, buildVersion())
	if err == nil || errors.Is(err, daemon.ErrBusy) { // Keepers race to start one, and all join the winner.
		return nil
	}
	if conn, failed := rpc.FileConn(parent); failed == nil {
		_ = control.GaveUp.Send(context.Background(), conn, err.Error())
	}
	return err
}
