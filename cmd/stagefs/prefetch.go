package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"stagefs/internal/cli/client"
	"stagefs/internal/cli/config"
	"stagefs/internal/cli/job"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
)

func init() { register(newPrefetchCommand) }

func newPrefetchCommand() *cobra.Command {
	var lists []string
	var pin bool
	cmd := &cobra.Command{
		Use:   "prefetch [PATH...]",
		Short: "Copy files into the cache before they are needed",
		Long: `Copy the data and metadata under each PATH in a mount into the cache, in parallel.
If it will not all fit, prefetch says so first and copies what does. It follows symbolic links.
With no mount, PATH is the path on the origin, and the copies wait in --cache-dir for the next job.
With --stage-in, it makes the copy that 'run --stage-in' will use on this node.`,
		Example: `  stagefs prefetch /mnt/data/train --pin
  find /mnt/data -name '*.arrow' | stagefs prefetch --from -
  stagefs prefetch --stage-in /lustre/data/images.tar=/lustre/data/images`,
		RunE: func(cmd *cobra.Command, paths []string) error { return prefetch(cmd, paths, lists, pin) },
	}
	cmd.Flags().StringArrayVar(&lists, "from", nil, "also take paths from the file `LIST`, one to a line; - for standard input")
	cmd.Flags().BoolVar(&pin, "pin", false, "keep the files from eviction for as long as the mount lives")
	config.AddFlags(cmd.Flags(), config.CacheDir|config.Limits|config.StageIn|config.Form)
	return cmd
}

func prefetch(cmd *cobra.Command, paths, lists []string, pin bool) error {
	hasPaths := len(paths)+len(lists) > 0
	if !hasPaths || cmd.Flags().Changed("stage-in") {
		if err := prefetchTrees(cmd, hasPaths); err != nil || !hasPaths {
			return err
		}
	}
	for _, list := range lists {
		listed, err := readPathList(list)
		if err != nil {
			return fmt.Errorf("cannot read the list %s: %w", list, err)
		}
		paths = append(paths, listed...)
	}
	_, onOrigins, rest := sortPaths(cmd, paths)
	if len(onOrigins) == 0 {
		return prefetchMounted(cmd, rest, pin)
	}
	if pin {
		warn(cmd, "--pin lasts as long as a mount, so it has no effect on paths outside one")
	}
	var inMounts error
	if len(rest) > 0 {
		inMounts = prefetchMounted(cmd, rest, pin)
	}
	return cmp.Or(prefetchUnmounted(cmd, onOrigins), inMounts)
}

func prefetchTrees(cmd *cobra.Command, hasPaths bool) error {
	settings, err := loadSettings(cmd)
	switch {
	case err != nil, len(settings.StageIn) == 0 && hasPaths:
		return err
	case len(settings.StageIn) == 0:
		return usageError(cmd, errors.New("give a PATH, a list of them with --from, or --stage-in"))
	}
	status, err := job.StageAhead(settings, cmd.OutOrStdout(), cmd.ErrOrStderr())
	if status != 0 {
		return exitError{status, err}
	}
	return err
}

func prefetchMounted(cmd *cobra.Command, paths []string, pin bool) error {
	view := prefetchView{problemPrinter: problemPrinter{to: os.Stderr}}
	tally := client.Prefetch(paths, pin, &view)
	view.endBar()
	if tally.Files > 0 || tally.Failed == 0 {
		noRoom := ""
		if tally.Skipped > 0 {
			noRoom = fmt.Sprintf(", and had no room for %s", report.Count(tally.Skipped, "file"))
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Cached %s%s.\n", amount(tally), noRoom)
	}
	return view.result(tally)
}

func readPathList(name string) ([]string, error) {
	if name == "-" {
		return config.ReadList(os.Stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	return config.ReadList(file)
}

// prefetchView shows a prefetch on standard error, with a bar if that is a terminal.
type prefetchView struct {
	problemPrinter
	bar   *report.Bar
	total int64
}

func (v *prefetchView) Plan(point string, all control.Tally, room int64) {
	v.endBar()
	if all.Bytes > room {
		fmt.Fprintf(v.to, "stagefs: warning: %s in %s will not fit: the cache has room for %s. The rest will be read from the origin. "+
			"Raise --cache-size, or prefetch less\n", amount(all), point, report.Size(room))
	}
	if !report.IsTerminal(os.Stderr) || all.Bytes == 0 {
		return
	}
	v.bar, v.total = report.NewBar(os.Stderr, time.Now()), all.Bytes
	v.bar.Set(0, v.total)
	v.to = v.bar
}

func (v *prefetchView) Progress(done control.Tally) {
	if v.bar != nil {
		v.bar.Set(done.Bytes, v.total)
	}
}

func (v *prefetchView) endBar() {
	if v.bar != nil {
		v.bar.End()
		v.to, v.bar = os.Stderr, nil
	}
}
