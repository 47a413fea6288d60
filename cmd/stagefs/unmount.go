package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
)

func init() { register(newUnmountCommand) }

func newUnmountCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:     "unmount MOUNTPOINT",
		Aliases: []string{"umount"},
		Short:   "Finish pending saves and remove a mount",
		Long: `Finish pending saves and remove the mount on MOUNTPOINT. Cached data stays for the next
mount. A mount whose processes were killed is cleared, with what it left behind.
It is no error if nothing is mounted.`,
		Example: "  stagefs unmount /mnt/data",
		Args:    argumentCount(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			m, rel, found, _ := mounts.Find(args[0])
			insideMount := found && rel != "." && m.Root == "/" // A bind of a subdirectory has another root.
			if insideMount {
				return fmt.Errorf("%s is not a mount point, but lies inside the mount on %s", args[0], m.Point)
			}
			return keeper.Unmount(args[0], force)
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "unmount even if busy; programs that use the mount get errors")
	ignoreCacheDir(cmd)
	return cmd
}
