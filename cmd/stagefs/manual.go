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
				escapeMarkdown(cmd.Root())
				header := &doc.GenManHeader{Section: "1", Source: "stagefs " + buildVersion(), Manual: "stagefs manual"}
				return doc.GenManTree(cmd.Root(), header, args[0])
			},
		}
	})
}

// escapeMarkdown keeps help, which is plain text, from being read as emphasis, links or HTML.
func escapeMarkdown(cmd *cobra.Command) {
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`).Replace
	cmd.Long = escape(cmd.Long)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.DefValue = escape(flag.DefValue) })
	for _, child := range cmd.Commands() {
		escapeMarkdown(child)
	}
}
