package main

import (
	"errors"

	"github.com/spf13/cobra"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/doctor"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
)

func init() {
	register(newDoctorCommand)
	register(newProbeCommand)
}

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [ORIGIN...]",
		Short: "Show the command to run on this node, and what works here",
		Long: `Doctor begins with a 'run' command that suits this node. For that it tries FUSE, user namespaces,
stage-in, passthrough, takeover, the cache disk, /tmp, and each ORIGIN's latency and locks. With no
ORIGIN it lists the network mounts. Run it on a compute node, as the user who will run jobs: only
root is shown the fixes that take root. Its trials leave your cache and your mounts alone.

Each finding starts with ok, note (an extra is missing), warn (something works badly, or
only in another way) or FAIL (nothing can be cached like this). A FAIL makes it exit with 1.`,
		Example: `  stagefs doctor
  srun stagefs doctor /lustre/datasets --cache-dir /local/stagefs`,
		RunE: func(cmd *cobra.Command, args []string) error {
			settings, err := loadSettings(cmd)
			if err != nil {
				return err
			}
			var origins []config.Origin
			for _, argument := range args {
				origin := config.ParseOrigin(argument)
				if origin.Path == "" {
					return usageError(cmd, errors.New("ORIGIN is empty"))
				}
				origins = append(origins, origin)
			}
			var limits []string
			for _, name := range []string{"cache-size", "min-free"} {
				if flag := cmd.Flags().Lookup(name); flag.Changed {
					limits = append(limits, "--"+name, report.ShellWord(control.Path(flag.Value.String())))
				}
			}
			failures, err := doctor.Examine(cmd.OutOrStdout(), settings.Cache(), origins, limits)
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
