package main

import (
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// version is set by the linker: -ldflags "-X main.version=1.2.3".
var version string

func init() { register(newVersionCommand) }

// newVersionCommand is for those who type `stagefs version`. The help shows --version only.
func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Hidden: true, Args: argumentCount(0, 0),
		Run: func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), "stagefs", cmd.Root().Version) },
	}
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
