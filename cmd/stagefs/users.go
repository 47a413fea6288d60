package main

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/service/siblings"
)

const (
	// describeLimit allows for reading a large index, and cleanLimit for removing its files.
	describeLimit = 10 * time.Second
	cleanLimit    = 10 * time.Minute
	// usersAtOnce bounds the indexes that are in memory together.
	usersAtOnce = 8
)

func init() { register(newAsOwnerCommand) }

func newAsOwnerCommand() *cobra.Command {
	return &cobra.Command{
		Use: siblings.Command + " REQUEST", Hidden: true, Args: argumentCount(1, 1),
		RunE: func(_ *cobra.Command, args []string) error { return siblings.Answer(args[0]) },
	}
}

// userAnswer is what came of asking one user's cache.
type userAnswer struct {
	siblings.Reply
	dir control.Path
	uid uint32
	err error
}

func askUsers(caches []siblings.Cache, limit time.Duration, request siblings.Request) []userAnswer {
	answers := make([]userAnswer, len(caches))
	slots := make(chan struct{}, usersAtOnce)
	var asking sync.WaitGroup
	for i, c := range caches {
		slots <- struct{}{}
		asking.Go(func() {
			reply, err := c.Ask(limit, request)
			answers[i] = userAnswer{reply, control.Path(c.Dir), c.UID, err}
			<-slots
		})
	}
	asking.Wait()
	return answers
}

func describeUsers(cmd *cobra.Command, caches []siblings.Cache) (described []report.UserCache) {
	for _, a := range askUsers(caches, describeLimit, siblings.Request{Task: siblings.Describe}) {
		if a.err != nil {
			warn(cmd, a.err.Error())
			continue
		}
		described = append(described, report.UserCache{Dir: a.dir, UID: a.uid, UsedBytes: a.Cache.UsedBytes, Files: a.Cache.Files, Kept: a.Kept})
	}
	return described
}

// cleanUsers goes on past a cache that fails.
func cleanUsers(cmd *cobra.Command, caches []siblings.Cache, force bool) (err error) {
	for _, a := range askUsers(caches, cleanLimit, siblings.Request{Task: siblings.Clean, Force: force}) {
		err = errors.Join(err, a.err)
		for _, kept := range a.Kept {
			line := "Kept: " + report.UsersKeptOutputs(kept, a.dir) + "."
			if force {
				line = removedOutputs(kept)
			}
			fmt.Fprintln(cmd.OutOrStdout(), line)
		}
		if a.err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), removedFrom(report.ShellWord(a.dir), a.Removed))
		}
	}
	return err
}
