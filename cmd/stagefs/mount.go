package main

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"stagefs/internal/config"
	"stagefs/internal/keeper"
	"stagefs/internal/mounts"
)

func init() { register(newMountCommand) }

func newMountCommand() *cobra.Command {
	var foreground bool
	cmd := &cobra.Command{
		Use:   "mount ORIGIN[:ro] MOUNTPOINT",
		Short: "Show a directory through the cache",
		Long: `Show ORIGIN at MOUNTPOINT through the cache, and return when the mount is usable.
MOUNTPOINT may be ORIGIN itself. /dev/fd/N serves a mount that Apptainer's --fusemount made.`,
		Example: `  stagefs mount /nfs/data /mnt/data
  stagefs mount /lustre/datasets:ro ~/data --ttl forever --cache-dir /local/cache --cache-size 500G`,
		Args: argumentCount(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return mount(cmd, config.ParseOrigin(args[0]), args[1], foreground)
		},
	}
	cmd.Flags().BoolVarP(&foreground, "foreground", "f", false, "stay until unmounted; SIGTERM or Ctrl-C unmounts")
	config.AddFlags(cmd.Flags(), config.ForMount)
	return cmd
}

func mount(cmd *cobra.Command, origin config.Origin, point string, foreground bool) error {
	settings, err := loadSettings(cmd)
	switch {
	case err != nil:
		return err
	case origin.Path == "":
		return usageError(cmd, errors.New("the origin is empty: is a variable unset?"))
	case point == "":
		return usageError(cmd, errors.New("the mount point is empty: is a variable unset?"))
	}
	options := keeper.Options{Cache: settings.Cache(), Mount: settings.Mount(origin, point)}

	var device *os.File
	if fd, err := strconv.ParseUint(strings.TrimPrefix(point, "/dev/fd/"), 10, 31); err == nil && point[0] == '/' {
		if device, err = mounts.Inherit(int(fd)); err != nil {
			return err
		}
		options.Mount.Point, options.Mount.OwnIDs = "", true
	}
	if foreground || device != nil {
		return keeper.Foreground(options, device, func(warnings []string) { warn(cmd, warnings...) })
	}
	warnings, err := keeper.Detach(cmd.Context(), options)
	warn(cmd, warnings...)
	return err
}
