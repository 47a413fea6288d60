package siblings

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"syscall"

	"stagefs/internal/cacheformat"
	"stagefs/internal/rpc"
	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/sys/process"
)

// noGroup is the group of the owner's process. A private directory takes none, and the directory's own
// group may be one that its owner is not in.
const noGroup = 65534

// Answer is the main function of the process that [Cache.Ask] starts.
func Answer(argument string) error {
	var request Request
	if err := json.Unmarshal([]byte(argument), &request); err != nil {
		return fmt.Errorf("only stagefs itself runs this command: %w", err)
	}
	parent := process.EnterBackground()
	reply, err := answerAsOwner(request)
	if err != nil {
		reply.Failure = err.Error()
	}
	return json.NewEncoder(parent).Encode(reply)
}

func answerAsOwner(request Request) (reply Reply, err error) {
	if err := cmp.Or(syscall.Setgroups(nil), syscall.Setgid(noGroup), syscall.Setuid(int(request.UID))); err != nil {
		return reply, fmt.Errorf("cannot become that user: %w", err)
	}
	dir := string(request.Dir)
	if cacheformat.Read(dir) == 0 { // A daemon would make a cache of it.
		return reply, errors.New("its format file is missing or damaged")
	}
	if err := cachedir.Inspect(dir); err != nil {
		return reply, err
	}
	switch request.Task {
	case Yield:
		cachedir.SweepDisk(dir)
		return reply, keeper.GiveWay(dir, control.GiveWayRequest{Free: request.Free, PinsToo: request.Force})
	case Clean:
		cachedir.SweepDisk(dir)
		reply.Kept = cachedir.CleanOutputs(dir, request.Force)
		reply.Removed, err = keeper.Clean(dir)
		return reply, err
	default:
		reply.Kept = cachedir.FindKeptOutputs(dir)
		err = keeper.Visit(dir, func(ctx context.Context, daemon *rpc.Conn) error {
			if _, err := control.CachedUnder.Call(ctx, daemon, control.Path(dir)); err != nil { // This waits for the index.
				return err
			}
			seen, err := control.Inspect.Call(ctx, daemon, rpc.Empty{})
			reply.Cache = seen.Cache
			return err
		})
		return reply, err
	}
}
