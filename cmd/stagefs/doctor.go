package main

import (
	"errors"

	"github.com/spf13/cobra"

	"stagefs/internal/config"
	"stagefs/internal/control"
	"stagefs/internal/doctor"
)

func init() {
	register(newDoctorCommand)
	register(newProbeCommand)
}

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [ORIGIN]",
		Short: "Show what works on this node, and the fix for what does not",
		Long: `Doctor tries what stagefs needs: FUSE, user namespaces, passthrough, takeover, the cache
disk, /tmp and, given an ORIGIN, its latency and locks. Run it on a compute node, as the
user who will run jobs. Its trials leave your cache and your mounts alone.

Each line starts with ok, note (an extra is missing), warn (something works badly, or
only in another way) or FAIL (nothing can be cached like this). A FAIL makes it exit with 1.`,
		Example: `  stagefs doctor
  srun stagefs doctor /lustre/datasets --cache-dir /local/stagefs`,
		Args: argumentCount(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			settings, err := loadSettings(cmd)
			if err != nil {
				return err
			}
			request := doctor.Request{Cache: settings.Cache()}
			if len(args) == 1 {
				if request.Origin = control.Path(config.ParseOrigin(args[0]).Path); request.Origin == "" {
					return usageError(cmd, errors.New("ORIGIN is empty"))
				}
			}
			failures, err := doctor.Examine(cmd.OutOrStdout(), request)
			if err == nil && failures > 0 {
				err = errors.New("caching would not work like this: see the lines that start with FAIL")
			}
			return err
		},
	}
	config.AddFlags(cmd.Flags(), config.CacheDir|config.Limits)
	return cmd
}

func newProbeCommand() *cobra.Command {
	return &cobra.Command{
		Use: doctor.ProbeCommand + " NAME REQUEST", Hidden: true, Args: argumentCount(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return doctor.Probe(cmd.OutOrStdout(), args[0], args[1])
		},
	}
}
