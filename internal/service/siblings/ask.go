package siblings

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/errand"
	"stagefs/internal/sys/process"
	"stagefs/internal/treedir"
)

// Command is the hidden command that must call [Answer].
const Command = "as-owner"

// mostInReply bounds what a user's cache can make root hold in memory.
const mostInReply = 1 << 20

// Task is what root wants of a user's cache.
type Task string

// The tasks.
const (
	Describe Task = "describe"
	Clean    Task = "clean"
	Yield    Task = "yield"
)

// Request is the argument of [Command].
type Request struct {
	Task  Task
	Force bool         // Clean also removes kept outputs, and Yield pinned files
	Free  treedir.Size // what Yield is to leave free on the disk

	Dir control.Path // set by Ask, as is UID
	UID uint32
}

// Reply has the fields that the task gives.
type Reply struct {
	Cache   control.CacheStatus
	Kept    []cachedir.KeptOutputs // those that there are, or that Clean with Force has removed
	Removed control.Tally
	Failure string
}

// Ask has a process carry out the request as the cache's owner, and kills it at the limit.
func (c Cache) Ask(limit time.Duration, request Request) (Reply, error) {
	request.Dir, request.UID = control.Path(c.Dir), c.UID
	reply, err := ask(limit, request)
	if reply.Failure != "" {
		err = fmt.Errorf("%.500q", reply.Failure) // It may quote names that the user has chosen.
	}
	if err != nil {
		return reply, fmt.Errorf("cannot reach the cache of uid %d in %q: %w", c.UID, c.Dir, err)
	}
	return reply, nil
}

func ask(limit time.Duration, request Request) (Reply, error) {
	argument, err := json.Marshal(request)
	if err != nil {
		return Reply{}, err
	}
	answer, theirs, err := os.Pipe()
	if err != nil {
		return Reply{}, err
	}
	defer answer.Close()
	child, err := process.Command{Name: Command, Argument: string(argument), Parent: theirs}.Start()
	_ = theirs.Close()
	if err != nil {
		return Reply{}, err
	}
	go func() { _, _ = child.Wait() }()
	defer func() { _ = child.Kill() }()
	return errand.Run(limit, nil, func() (reply Reply, err error) {
		err = json.NewDecoder(io.LimitReader(answer, mostInReply)).Decode(&reply)
		if errors.Is(err, io.EOF) {
			err = errors.New("the process that was sent there has been killed")
		}
		return reply, err
	})
}
