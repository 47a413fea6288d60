package main

import (
	"errors"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"stagefs/internal/cli/client"
	"stagefs/internal/cli/config"
	"stagefs/internal/cli/report"
	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/siblings"
	"stagefs/internal/sys/errand"
)

func init() { register(newStatusCommand) }

type statusForm struct{ json, prometheus, watch bool }

func (f statusForm) isAmbiguous() bool {
	return f.json && f.prometheus || f.json && f.watch || f.prometheus && f.watch
}

func (f statusForm) repeats() bool { return f.watch || f.prometheus }

func newStatusCommand() *cobra.Command {
	var form statusForm
	cmd := &cobra.Command{
		Use:   "status [PATH]",
		Short: "Show caches, mounts and hit rates",
		Long: `Show each running cache with its mounts and trees. With PATH, show the cache behind that path,
and how much of the path it holds. It answers while the origin hangs.

With nothing mounted, show what is cached of each origin. PATH may also be an origin's own path.
Root also sees the size of each user's cache on the same disk.`,
		Example: `  stagefs status
  stagefs status /mnt/data/train --json
  stagefs status --watch`,
		Args: argumentCount(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return showStatus(cmd, args, form) },
	}
	cmd.Flags().BoolVar(&form.json, "json", false, "print one JSON object")
	cmd.Flags().BoolVar(&form.prometheus, "prometheus", false, "print metrics for node_exporter's textfile collector")
	cmd.Flags().BoolVar(&form.watch, "watch", false, "print rates each second until interrupted")
	config.AddFlags(cmd.Flags(), config.CacheDir)
	return cmd
}

func showStatus(cmd *cobra.Command, args []string, form statusForm) error {
	if form.isAmbiguous() {
		return usageError(cmd, errors.New("choose one of --json, --prometheus and --watch"))
	}
	mayStartDaemon := !form.repeats() // Listing a cache that has no mount starts one.
	cache, onOrigins, _ := sortPaths(cmd, args)
	if len(onOrigins) == 1 && mayStartDaemon {
		contents, err := cache.Contents(onOrigins[0].Path)
		if err != nil {
			return err
		}
		return show(cmd, nil, contents, form)
	}
	read, err := statusReader(cmd, args, form)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if form.watch {
		ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM)
		defer stop()
		return report.Watch(ctx, out, report.IsTerminal(os.Stdout), read)
	}
	statuses, err := read()
	switch {
	case err != nil:
		return err
	case len(statuses) == 0 && mayStartDaemon:
		contents, err := openUnmounted(cmd).Contents()
		if err != nil {
			warn(cmd, err.Error())
		}
		return show(cmd, nil, contents, form)
	case form.prometheus && len(args) == 0:
		return report.Prometheus(out, openUnmounted(cmd).AddTrees(statuses))
	case form.prometheus:
		return report.Prometheus(out, statuses)
	}
	return show(cmd, statuses, control.Status{}, form)
}

// show writes the running caches, or else the contents of one that has no mount. A daemon that was
// started for the look has ended, so it is left out.
func show(cmd *cobra.Command, running []control.Status, contents control.Status, form statusForm) error {
	out := cmd.OutOrStdout()
	rest := findRest(cmd)
	users := describeUsers(cmd, rest.ofUsers)
	var err error
	switch {
	case form.json:
		return report.JSON(out, running, contents, rest.kept, users)
	case len(running) > 0:
		err = report.Text(out, running)
	default:
		err = report.Contents(out, contents)
	}
	return errors.Join(err, writeKeptOutputs(out, rest.kept), report.UserCaches(out, users))
}

// restOfDisk is what takes room beside the cache's own data.
type restOfDisk struct {
	kept    []cachedir.KeptOutputs
	ofUsers []siblings.Cache // only root finds any
}

// findRest gives up on a disk that hangs. status PATH is about one path, and finds nothing.
func findRest(cmd *cobra.Command) restOfDisk {
	if cmd.Flags().NArg() > 0 {
		return restOfDisk{}
	}
	settings, _ := config.LoadWithin(cmd.Flags(), time.Second) // statusReader has reported any problem.
	rest, _ := errand.Run(2*time.Second, nil, func() (restOfDisk, error) {
		dir, err := cachedir.Locate(settings.CacheDir)
		if err != nil {
			return restOfDisk{}, err
		}
		return restOfDisk{cachedir.FindKeptOutputs(dir), siblings.OfUsers(dir)}, nil
	})
	return rest
}

// statusReader returns a function that asks the servers and daemons for their status. It warns of
// each problem once, however often it is called.
func statusReader(cmd *cobra.Command, args []string, form statusForm) (func() ([]control.Status, error), error) {
	if len(args) == 1 {
		return func() ([]control.Status, error) {
			status, err := client.StatusOf(args[0])
			return []control.Status{status}, err
		}, nil
	}
	settings, err := config.LoadWithin(cmd.Flags(), time.Second)
	warn(cmd, settings.Warnings...)
	if errors.Is(err, errand.ErrLate) { // The home directory may be on the very server that hangs.
		warn(cmd, err.Error())
	} else if err != nil {
		return nil, exitError{exitUsage, err}
	}
	told := map[string]bool{}
	return func() ([]control.Status, error) {
		statuses, problems := client.Survey(settings.CacheDir)
		for _, problem := range problems {
			// "Nothing is mounted" would be untrue.
			if len(statuses) == 0 && !form.repeats() && errors.As(problem, new(rpc.OtherRelease)) {
				return nil, problem
			}
		}
		for _, problem := range problems {
			if text := problem.Error(); !told[text] {
				told[text] = true
				warn(cmd, text)
			}
		}
		return statuses, nil
	}, nil
}
