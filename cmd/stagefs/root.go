package main

import (
	"github.com/spf13/cobra"

	"stagefs/internal/cli/advice"
	"stagefs/internal/cli/config"
)

var commands []func() *cobra.Command

// register adds a command to every tree that newRoot builds.
func register(build func() *cobra.Command) { commands = append(commands, build) }

// newRoot builds the command tree, which help, man pages and completions all come from.
func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "stagefs",
		Short: "Cache network storage on this node's own disk",
		Long: `stagefs shows a directory on slow network storage (the origin), and keeps the parts
that are read on this node's own disk. Writes go straight to the origin.

A setting such as --cache-size is also STAGEFS_CACHE_SIZE in the environment, and the
key cache-size in ~/.config/stagefs.toml or /etc/stagefs.toml, in that order of precedence.

Exit codes: 0 for success, 1 for a failure, 2 for a wrong command line or setting.
'run' exits with its command's status.`,
		Example: `  stagefs run /lustre/datasets:ro -- python train.py
  stagefs mount /nfs/data /mnt/data`,
		Version:           buildVersion(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,

		SuggestionsMinimumDistance: 2,
		Args:                       cobra.ArbitraryArgs,
		RunE:                       noSuchCommand,
	}
	root.Flags().SetInterspersed(false) // Report a mistyped command, not the flags meant for it.
	root.SetVersionTemplate("stagefs {{.Version}}\n")
	root.SetFlagErrorFunc(usageError)
	for _, build := range commands {
		root.AddCommand(build())
	}
	return root
}

// loadSettings reads the settings that config.AddFlags gave to cmd.
func loadSettings(cmd *cobra.Command) (config.Settings, error) {
	settings, err := config.Load(cmd.Flags())
	if err != nil {
		return settings, exitError{exitUsage, err}
	}
	warn(cmd, settings.Warnings...)
	warn(cmd, advice.CacheSize(settings)...)
	return settings, nil
}

// ignoreCacheDir lets a script pass --cache-dir to a command that learns it from the mount.
func ignoreCacheDir(cmd *cobra.Command) {
	cmd.Flags().String("cache-dir", "", "ignored")
	cmd.Flags().Lookup("cache-dir").Hidden = true
}
