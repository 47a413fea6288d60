package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// usageError marks err as a fault of the command line.
func usageError(cmd *cobra.Command, err error) error {
	err = withNearestFlag(cmd, err)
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

// withNearestFlag adds a suggestion to the error of an unknown long flag.
func withNearestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	// Cobra suggests only commands, so the flags stand in as the commands of an empty one.
	flags := &cobra.Command{SuggestionsMinimumDistance: 2}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		flags.AddCommand(&cobra.Command{Use: flag.Name, Hidden: flag.Hidden, Run: func(*cobra.Command, []string) {}})
	})
	similar := flags.SuggestionsFor(unknown.GetSpecifiedName())
	if len(similar) == 0 {
		return err
	}
	return fmt.Errorf("%w; the nearest is --%s", err, similar[0])
}
