//go:build manual

package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// This command is built only to make packages, so the binary carries no Markdown converter.
func init() {
	register(func() *cobra.Command {
		return &cobra.Command{
			Use: "manual DIR", Hidden: true, Args: argumentCount(1, 1),
			RunE: func(cmd *cobra.Command, args []string) error {
				prepareForManual(cmd.Root())
				header := &doc.GenManHeader{Section: "1", Source: "stagefs " + buildVersion(), Manual: "stagefs manual"}
				return doc.GenManTree(cmd.Root(), header, args[0])
			},
		}
	})
}

// prepareForManual keeps help, which is plain text, from being read as Markdown, and lays out the flags.
func prepareForManual(cmd *cobra.Command) {
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`).Replace
	cmd.Long = escape(cmd.Long)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		flag.Usage = "\n\n> " + flag.Usage // A paragraph of its own.
		if flag.NoOptDefVal != "" {
			flag.DefValue = "false"
		}
	})
	cmd.Hidden = cmd.Hidden || cmd.Name() == "completion" // Packages come with the completions.
	for _, child := range cmd.Commands() {
		prepareForManual(child)
	}
}
