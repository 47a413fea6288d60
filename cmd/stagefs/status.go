package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"stagefs/internal/client"
	"stagefs/internal/config"
	"stagefs/internal/control"
	"stagefs/internal/errand"
	"stagefs/internal/report"
)

func init() { register(newStatusCommand) }

type statusForm struct{ json, prometheus, watch bool }

func newStatusCommand() *cobra.Command {
	var form statusForm
	cmd := &cobra.Command{
		Use:   "status [PATH]",
		Short: "Show caches, mounts and hit rates",
		Long: `Show each running cache with its mounts. With PATH, show the cache behind that path, and
how much of the path it holds. It answers while the origin hangs.`,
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
	if form.json && form.prometheus || form.watch && (form.json || form.prometheus) {
		return usageError(cmd, errors.New("choose one of --json, --prometheus and --watch"))
	}
	read, err := statusReader(cmd, args)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if form.watch {
		ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM)
		defer stop()
		return report.Watch(ctx, out, isTerminal(os.Stdout), read)
	}
	statuses, err := read()
	switch {
	case err != nil:
		return err
	case form.json:
		return writeStatusJSON(out, statuses)
	case form.prometheus:
		return report.Prometheus(out, statuses)
	}
	return report.Text(out, statuses)
}

// statusReader returns what asks the daemons. Over many calls it warns of each problem once.
func statusReader(cmd *cobra.Command, args []string) (func() ([]control.Status, error), error) {
	if len(args) == 1 {
		return func() ([]control.Status, error) {
			status, err := client.StatusOf(args[0])
			return []control.Status{status}, err
		}, nil
	}
	settings, err := config.LoadWithin(cmd.Flags(), time.Second)
	if errors.Is(err, errand.ErrLate) { // The home folder may be on the very server that hangs.
		warn(cmd, err.Error())
	} else if err != nil {
		return nil, exitError{exitUsage, err}
	}
	told := map[string]bool{}
	return func() ([]control.Status, error) {
		statuses, problems := client.Survey(settings.CacheDir)
		for _, problem := range problems {
			if text := problem.Error(); !told[text] {
				told[text] = true
				warn(cmd, text)
			}
		}
		return statuses, nil
	}, nil
}

// writeStatusJSON puts the first daemon at the top level. With none, daemon and cache are
// null: a pid of 0 would make `kill` hit the caller's own process group.
func writeStatusJSON(w io.Writer, statuses []control.Status) error {
	document := struct {
		Daemon *control.DaemonStatus `json:"daemon"`
		Cache  *control.CacheStatus  `json:"cache"`
		Mounts []control.MountStatus `json:"mounts"`
		Path   *control.PathStatus   `json:"path,omitempty"`
		Others []control.Status      `json:"others,omitempty"`
	}{Mounts: []control.MountStatus{}}
	if len(statuses) > 0 {
		first := statuses[0]
		document.Daemon, document.Cache, document.Path = &first.Daemon, &first.Cache, first.Path
		document.Mounts, document.Others = append(document.Mounts, first.Mounts...), statuses[1:]
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }
