package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"stagefs/internal/cli/client"
	"stagefs/internal/cli/config"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

// prefetchJobName is the hidden command that `prefetch` runs as a job, for paths that have no mount.
const prefetchJobName = "prefetch-job"

func init() { register(newPrefetchJobCommand) }

// openUnmounted never fails. Settings matter only for paths outside every mount, and without
// them the cache is looked for in its default place.
func openUnmounted(cmd *cobra.Command) client.Unmounted {
	settings, err := config.LoadWithin(cmd.Flags(), time.Second)
	if err != nil && settings.CacheDir == "" {
		settings = config.Defaults()
	}
	return client.OpenUnmounted(settings.CacheDir)
}

// sortPaths tells the paths of origins from those in mounts. It reads no settings if all are in mounts.
func sortPaths(cmd *cobra.Command, paths []string) (cache client.Unmounted, onOrigins []client.OriginPath, rest []string) {
	table, _ := mounts.Read()
	outside := func(path string) bool {
		_, _, mounted, _ := table.Find(path)
		return !mounted
	}
	if !slices.ContainsFunc(paths, outside) {
		return cache, nil, paths
	}
	cache = openUnmounted(cmd)
	onOrigins, rest = cache.Sort(paths)
	return cache, onOrigins, rest
}

// prefetchUnmounted mounts the paths' origins for as long as the copying takes, as `run` does.
func prefetchUnmounted(cmd *cobra.Command, paths []client.OriginPath) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	arguments := []string{"run", "--quiet", "--scratch=none", "--trace-dir=none", "--stage-in="}
	for _, name := range []string{"cache-dir", "cache-size", "min-free"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed {
			arguments = append(arguments, "--"+name+"="+flag.Value.String())
		}
	}
	var list []control.Path
	for _, p := range paths {
		list = append(list, p.Path)
		if origin := p.Origin + ":ro"; !slices.Contains(arguments, origin) {
			arguments = append(arguments, origin)
		}
	}
	input, err := json.Marshal(list)
	if err != nil {
		return err
	}
	job := exec.Command(program, append(arguments, "--", program, prefetchJobName)...)
	job.Dir = "/"
	job.Stdin = bytes.NewReader(input)
	job.Stdout = cmd.OutOrStdout()
	job.Stderr = cmd.ErrOrStderr()
	err = job.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok { // The job has printed its own error.
		return exitError{code: max(exit.ExitCode(), exitFailure)}
	}
	return err
}

func newPrefetchJobCommand() *cobra.Command {
	return &cobra.Command{
		Use: prefetchJobName, Hidden: true, Args: argumentCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var list []control.Path
			if err := json.NewDecoder(os.Stdin).Decode(&list); err != nil {
				return fmt.Errorf("only stagefs itself runs this command: %w", err)
			}
			var paths []string
			for _, path := range list {
				paths = append(paths, os.Getenv("STAGEFS_ROOT")+string(path))
			}
			return prefetchMounted(cmd, paths, false)
		},
	}
}
