package main

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"stagefs/internal/cli/advice"
	"stagefs/internal/cli/config"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/proc"
)

func init() { register(newMountCommand) }

// originForms ends the help of each command that takes an origin.
const originForms = `ORIGIN:ro is read-only. ORIGIN:static is read-only with --ttl forever: each name is checked once
in the life of the mount. It is for environments, datasets and models that do not change
while a job runs.`

func newMountCommand() *cobra.Command {
	var foreground bool
	cmd := &cobra.Command{
		Use:   "mount ORIGIN[:ro|:static] MOUNTPOINT",
		Short: "Show a directory through the cache",
		Long: `Show ORIGIN at MOUNTPOINT through the cache, and return when the mount is usable.
MOUNTPOINT may be ORIGIN itself. /dev/fd/N serves a mount that Apptainer's --fusemount made.

` + originForms,
		Example: `  stagefs mount /nfs/data /mnt/data
  stagefs mount /lustre/datasets:ro ~/data --ttl forever --cache-dir /local/cache --cache-size 500G`,
		Args: argumentCount(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			origin := config.ParseOrigin(args[0])
			return advice.MistypedMode(origin.Path, mount(cmd, origin, args[1], foreground))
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
	warn(cmd, advice.LocalOrigin(origin.Path)...)
	options := keeper.Options{Cache: settings.Cache(), Mount: settings.Mount(origin, point)}
	options.Mount.OneUser = proc.MapsOneUser()

	var device *os.File
	if fd, ok := descriptorNamedBy(point); ok {
		device, err = mounts.Inherit(fd)
		if err != nil {
			return err
		}
		options.Mount.Point = ""
		options.Mount.OneUser = true
		options.Mount.OwnIDs = !options.Mount.ReadOnly
	}
	if foreground || device != nil {
		return keeper.Foreground(options, device, func(warnings []string) { warn(cmd, warnings...) })
	}
	warnings, err := keeper.Detach(cmd.Context(), options)
	warn(cmd, warnings...)
	return err
}

// descriptorNamedBy reads the N of a mount point of the form /dev/fd/N.
func descriptorNamedBy(point string) (fd int, ok bool) {
	digits, hasPrefix := strings.CutPrefix(point, "/dev/fd/")
	number, err := strconv.ParseUint(digits, 10, 31)
	return int(number), hasPrefix && err == nil
}
