package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/job"
	"stagefs/internal/cli/job/step"
	"stagefs/internal/cli/job/supervisor"
)

func init() {
	register(newRunCommand)
	register(newSuperviseCommand)
	register(newHostCommand)
}

func newRunCommand() *cobra.Command {
	var request job.Request
	cmd := &cobra.Command{
		Use:   "run [ORIGIN[:ro|:static]...] -- COMMAND [ARGUMENT...]",
		Short: "Cache directories in place for one command, without root",
		Long: `Run a command with each ORIGIN cached at its own path, and with --scratch as its TMPDIR.
Apptainer and Singularity containers that it starts see both. When it ends, so do the
processes it left, the mounts and the scratch. Processes that are still writing get 30 s.

An ORIGIN may also be one file, such as a SIF image, with :ro. If you do not know which
directories to name, run the command once with --auto: its summary prints a faster line.

With --stage-in, DIR is copied to the local disk before the command starts, or ARCHIVE (tar or zip)
is unpacked there. The command sees that copy at DIR, read-only, with no FUSE in between. Later jobs
on the node only check it. A directory that does not fit is cached as :static.

With --stage-out, the command sees DIR as it is, but writes there go to the local disk. They are
copied to DIR in the order in which they were finished, while it runs and when it ends. That takes
an overlay (Linux 5.11). Without one, only $STAGEFS_OUT is staged, and only if DIR is empty.
$STAGEFS_OUT leads to the outputs in every case. A job of several nodes writes straight to DIR,
unless DIR has %n, which is the node's number (%%n is those two characters). What a killed job
left on a node is delivered by your next run there.

Where user namespaces are off, or with --no-namespace, the origins are mounted under
$STAGEFS_ROOT instead. "$STAGEFS_ROOT/path/of/origin" leads to the data in every case.
With no FUSE the command runs uncached, after a warning.

` + originForms + `

The exit status is the command's: 128+N if signal N killed it, 127 if it was not found,
126 if it could not be run. If the command was never tried, it is 1 or 2. It is also 1 if the
command succeeded but data was lost: a write or a save failed unseen, a process that was still
writing had to be ended, or some outputs could not be staged out.`,
		Example: `  stagefs run --auto -- python train.py
  stagefs run /lustre/datasets:ro --scratch 80G -- apptainer exec train.sif python train.py
  stagefs run ~/envs/torch:static /lustre/datasets:static --scratch auto -- ~/envs/torch/bin/python train.py
  stagefs run --auto --stage-out /lustre/me/run7 -- python train.py --out /lustre/me/run7
  stagefs run --stage-in /lustre/data/images.tar=/lustre/data/images --stage-in ~/envs/torch -- python train.py
  srun stagefs run /lustre/datasets:ro -- python train.py`,
		RunE: func(cmd *cobra.Command, args []string) error { return runJob(cmd, args, request) },
	}
	cmd.Flags().BoolVar(&request.Auto, "auto", false, "cache every network mount too, writable")
	cmd.Flags().StringArrayVar(&request.Prefetch, "prefetch", nil, "fill the cache with `PATH` while the command starts; may be repeated")
	cmd.Flags().StringVar(&request.StageOut, "stage-out", "", "take writes to `DIR` on the local disk, and copy them there in the background")
	config.AddFlags(cmd.Flags(), config.ForMount|config.Scratch|config.Running|config.StageIn|config.Form)
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd.ArgsLenAtDash() < 0 {
			err = fmt.Errorf("%w (the command and its own flags go after --)", err)
		}
		return usageError(cmd, err)
	})
	return cmd
}

func runJob(cmd *cobra.Command, args []string, request job.Request) error {
	dash := cmd.ArgsLenAtDash()
	if dash < 0 || dash == len(args) {
		return usageError(cmd, errors.New("no command. It goes after two dashes: stagefs run ORIGIN -- COMMAND"))
	}
	job.ForgetOtherJobs()
	settings, err := loadSettings(cmd)
	if err != nil {
		return err
	}
	if cmd.Flags().Changed("stage-out") && request.StageOut == "" {
		return usageError(cmd, errors.New("the --stage-out directory is empty: is a variable unset?"))
	}
	request.Origins = args[:dash]
	request.Command = args[dash:]
	request.Settings = settings
	request.Flags = typedFlags(cmd.Flags())
	request.Stderr = cmd.ErrOrStderr()
	status, err := job.Run(request)
	if status != 0 {
		return exitError{status, err}
	}
	return err
}

// typedFlags gives the command line's flags as words, without its origins.
func typedFlags(flags *pflag.FlagSet) (words []string) {
	_ = flags.ParseAll(os.Args[1:], func(flag *pflag.Flag, value string) error {
		switch name := "--" + flag.Name; flag.NoOptDefVal {
		case "":
			words = append(words, name, value)
		case value:
			words = append(words, name)
		default:
			words = append(words, name+"="+value)
		}
		return nil
	})
	return words
}

func newSuperviseCommand() *cobra.Command {
	return &cobra.Command{
		Use: supervisor.CommandName, Hidden: true, DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error { return supervisor.Main(args) },
	}
}

func newHostCommand() *cobra.Command {
	return &cobra.Command{
		Use: step.HostCommand, Hidden: true, DisableFlagParsing: true, Args: argumentCount(1, 1),
		RunE: func(_ *cobra.Command, args []string) error { return job.Host(args[0]) },
	}
}
