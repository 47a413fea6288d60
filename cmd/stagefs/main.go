// Stagefs caches network storage on a compute node's own disk.
//
// Each command has a file here, which registers it from init.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"stagefs/internal/cli/job"
)

// Exit codes. `run` passes on its command's instead.
const (
	exitFailure = 1
	exitUsage   = 2
)

// exitError ends the program with a code of its own, and in silence if err is nil.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string {
	if e.err == nil {
		return fmt.Sprint("exit status ", e.code)
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

func main() {
	err := execute()
	if err == nil {
		return
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		exit = exitError{exitFailure, err}
	}
	if exit.err != nil {
		fmt.Fprintln(os.Stderr, "stagefs:", strings.TrimSpace(err.Error()))
	}
	os.Exit(exit.code)
}

func execute() error {
	if job.IsWrapper(os.Args[0]) {
		return job.Wrap(os.Args)
	}
	return newRoot().Execute()
}

// warn prints things that went wrong without stopping the command.
func warn(cmd *cobra.Command, warnings ...string) {
	for _, warning := range warnings {
		cmd.PrintErrln("stagefs: warning:", warning)
	}
}
