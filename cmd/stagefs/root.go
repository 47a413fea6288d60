package main

import (
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"stagefs/internal/config"
)

// version is set by the linker: -ldflags "-X main.version=1.2.3".
var version string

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

func noSuchCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		root.SetOut(root.ErrOrStderr())
		return exitError{exitUsage, root.Help()}
	}
	if similar := root.SuggestionsFor(args[0]); len(similar) > 0 {
		return usageError(root, fmt.Errorf("unknown command %q; the nearest is %q", args[0], similar[0]))
	}
	return usageError(root, fmt.Errorf("unknown command %q", args[0]))
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version[1:]
	}
	return "0.0.0-devel"
}

// usageError marks err as a fault of the command line.
func usageError(cmd *cobra.Command, err error) error {
	return exitError{exitUsage, fmt.Errorf("%w. See '%s --help'", err, cmd.CommandPath())}
}

// argumentCount allows from least to most arguments; a negative most means any number.
func argumentCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usageError(cmd, fmt.Errorf("too few arguments for: stagefs %s", cmd.Use))
		case most >= 0 && len(args) > most:
			return usageError(cmd, fmt.Errorf("%q is one argument too many for: stagefs %s", args[most], cmd.Use))
		}
		return nil
	}
}

// loadSettings reads the settings that config.AddFlags gave to cmd.
func loadSettings(cmd *cobra.Command) (config.Settings, error) {
	settings, err := config.Load(cmd.Flags())
	if err != nil {
		return settings, exitError{exitUsage, err}
	}
	return settings, nil
}

// ignoreCacheDir lets a script pass --cache-dir to a command that learns it from the mount.
func ignoreCacheDir(cmd *cobra.Command) {
	cmd.Flags().String("cache-dir", "", "ignored")
	cmd.Flags().Lookup("cache-dir").Hidden = true
}
