package main

import (
	"context"

	"github.com/spf13/cobra"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/job/hooks"
)

func init() { register(newPrologCommand) }

func newPrologCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prolog [ORIGIN[:ro|:static]...]",
		Short: "Mount origins and scratch for a job, as a scheduler's hook",
		Long: `As root, mount each ORIGIN at /run/stagefs/JOBID/ORIGIN for the job's user, and --scratch
at /run/stagefs/JOBID/.scratch. No other user can enter, and the origin sees only that user.
With no ORIGIN, the key 'origins' in /etc/stagefs.toml names them.
Each --stage-in is copied as that user, within --time-limit, and bound at /run/stagefs/JOBID/DIR.

The job and its user come from Slurm's variables, or from --job, --user and --group.
An origin that cannot be cached gets a symbolic link to itself instead, so the path still
leads to the data. The exit status is always 0, and a second call changes nothing.

` + originForms,
		Example: `  stagefs prolog /lustre/datasets:ro --scratch 80G
  stagefs prolog --job "$1" --user "$2" --group "$3" /lustre/datasets:ro`,
	}
	var h hook
	config.AddFlags(cmd.Flags(), config.ForMount|config.Scratch|config.Origins|config.StageIn)
	cmd.Flags().StringVar(&h.job.User, "user", "", "the job's `USER`, by name or number (default $SLURM_JOB_UID)")
	cmd.Flags().StringVar(&h.job.Group, "group", "", "the job's `GROUP` (default $SLURM_JOB_GID, or the user's own)")
	h.attach(cmd, func(ctx context.Context, args []string, flagsRight bool) []string {
		settings, err := loadSettings(cmd)
		if len(args) == 0 {
			args = settings.Origins
		}
		var origins []config.Origin
		for _, argument := range args {
			origins = append(origins, config.ParseOrigin(argument))
		}
		if err != nil {
			warn(cmd, err.Error())
		}
		if err != nil || !flagsRight {
			return hooks.Prolog(ctx, h.job, origins, settings.StageIn, nil)
		}
		return hooks.Prolog(ctx, h.job, origins, settings.StageIn, &settings)
	})
	return cmd
}
