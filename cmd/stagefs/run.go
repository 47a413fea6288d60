package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"stagefs/internal/config"
	"stagefs/internal/job"
	"stagefs/internal/job/supervisor"
)

func init() {
	register(newRunCommand)
	register(newSuperviseCommand)
	register(newWitnessCommand)
}

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [ORIGIN[:ro]...] -- COMMAND [ARGUMENT...]",
		Short: "Cache folders in place for one command, without root",
		Long: `Run a command with each ORIGIN cached at its own path, and with --scratch as its TMPDIR.
Apptainer and Singularity containers that it starts see both. When it ends, so do the
processes it left, the mounts and the scratch.

Where user namespaces are off, or with --no-namespace, the origins are mounted under
$STAGEFS_ROOT instead. "$STAGEFS_ROOT/path/of/origin" leads to the data in every case.
With no FUSE the command runs uncached, after a warning.

The exit status is the command's: 128+N if signal N killed it, 127 if it was not found,
126 if it could not be run. If the command was never tried, it is 1 or 2.`,
		Example: `  stagefs run /lustre/datasets:ro -- python train.py
  stagefs run /lustre/datasets:ro --scratch 80G -- apptainer exec train.sif python train.py
  srun stagefs run /lustre/datasets:ro -- python train.py`,
		RunE: runJob,
	}
	config.AddFlags(cmd.Flags(), config.ForMount|config.Scratch|config.Running)
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd.ArgsLenAtDash() < 0 {
			err = fmt.Errorf("%w (the command and its own flags go after --)", err)
		}
		return usageError(cmd, err)
	})
	return cmd
}

func runJob(cmd *cobra.Command, args []string) error {
	dash := cmd.ArgsLenAtDash()
	if dash < 0 || dash == len(args) {
		return usageError(cmd, errors.New("no command. It goes after two dashes: stagefs run ORIGIN -- COMMAND"))
	}
	settings, err := loadSettings(cmd)
	if err != nil {
		return err
	}
	status, err := job.Run(job.Request{Origins: args[:dash], Command: args[dash:], Settings: settings, Stderr: cmd.ErrOrStderr()})
	if status != 0 {
		return exitError{status, err}
	}
	return err
}

func newSuperviseCommand() *cobra.Command {
	return &cobra.Command{
		Use: supervisor.CommandName, Hidden: true, DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error { return supervisor.Main(args) },
	}
}

func newWitnessCommand() *cobra.Command {
	return &cobra.Command{
		Use: supervisor.WitnessName, Hidden: true, DisableFlagParsing: true,
		Run: func(*cobra.Command, []string) { supervisor.WitnessMain() },
	}
}
