package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/hooks"
	"stagefs/internal/cli/job/supervisor"
)

// hook is what prolog and epilog share: they exit with 0, and in time, whatever happens.
type hook struct {
	job   hooks.Job
	limit time.Duration
}

// windUp is how long a hook has past its time limit, to link origins that it could not mount or to
// detach mounts that are still busy.
const windUp = 3 * time.Second

func addJobFlag(cmd *cobra.Command, job *hooks.Job) {
	cmd.Flags().StringVar(&job.ID, "job", "", "the job's `ID` (default $SLURM_JOB_ID or $PBS_JOBID)")
}

// attach makes work the command's body. After a wrong flag it still runs, with what could be read.
func (h *hook) attach(cmd *cobra.Command, work func(ctx context.Context, args []string, flagsRight bool) (warnings []string)) {
	addJobFlag(cmd, &h.job)
	cmd.Flags().DurationVar(&h.limit, "time-limit", hooks.DefaultTimeLimit, "give up waiting after `DURATION`")
	run := func(args []string, flagsRight bool) {
		// The scheduler waits until its pipes are closed, so the keepers must not inherit them.
		supervisor.TakeDescriptors()
		signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // A closed standard error must not kill the hook.
		h.job = h.job.Complete(os.Getenv)
		ctx, cancel := context.WithTimeout(context.Background(), h.limit)
		defer cancel()
		done := make(chan []string, 1)
		go func() { done <- work(ctx, args, flagsRight) }()
		select {
		case warnings := <-done:
			warn(cmd, warnings...)
		case <-time.After(max(h.limit, 0) + windUp):
			warn(cmd, fmt.Sprintf("%s did not finish within its --time-limit of %v", cmd.Name(), h.limit))
		}
	}
	cmd.Run = func(_ *cobra.Command, args []string) { run(args, true) }
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		warn(cmd, usageError(cmd, err).Error())
		flags := cmd.Flags() // Parsed again, to get past an unknown flag.
		flags.ParseErrorsAllowlist.UnknownFlags = true
		_ = flags.Parse(os.Args[2:])
		if h.limit <= 0 {
			h.limit = windUp
		}
		run(flags.Args(), false)
		return nil
	})
}
