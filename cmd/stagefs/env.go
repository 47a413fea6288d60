package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"stagefs/internal/cli/job/hooks"
)

func init() { register(newEnvCommand) }

func newEnvCommand() *cobra.Command {
	var job hooks.Job
	var taskProlog bool
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the variables that give a job its prolog's mounts",
		Long: `Print 'export' lines for STAGEFS_ROOT, for TMPDIR if the job has scratch, and for the bind
lists of Apptainer and Singularity. For a job that had no prolog STAGEFS_ROOT is empty, so
"$STAGEFS_ROOT/path/of/origin" still leads to the data. Further lines take back what was
inherited from another job.

The lines are quoted for a shell. Slurm's TaskProlog takes them unquoted, which
--task-prolog gives, with 'print' lines that tell the job what it did not get.`,
		Example: `  eval "$(stagefs env)"
  stagefs env --task-prolog`,
		Args: argumentCount(0, 0),
		Run: func(cmd *cobra.Command, _ []string) {
			// SLURM_SCRIPT_CONTEXT cannot choose the form: Slurm leaves it set in the task, whose shell would read bare lines.
			lines, warnings := hooks.Env(job.Complete(os.Getenv), taskProlog, os.Environ())
			warn(cmd, warnings...)
			for _, line := range lines {
				fmt.Fprintln(cmd.OutOrStdout(), line)
			}
		},
	}
	addJobFlag(cmd, &job)
	cmd.Flags().BoolVar(&taskProlog, "task-prolog", false, "print the unquoted lines of Slurm's TaskProlog, which no shell may read")
	return cmd
}
