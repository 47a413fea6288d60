package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
)

// Clean drops what is not in use from a cache directory; see [Visit].
func Clean(dir string) (tally control.Tally, err error) {
	err = Visit(dir, func(ctx context.Context, daemon *rpc.Conn) (err error) {
		tally, err = control.Clean.Call(ctx, daemon, rpc.Empty{})
		return err
	})
	return tally, err
}

// GiveWay has a cache directory evict for a job's scratch, and so replaces a daemon that is suspended; see [Visit].
func GiveWay(dir string, request control.GiveWayRequest) error {
	return visitReplacing(dir, func(int) {}, func(ctx context.Context, daemon *rpc.Conn) error {
		_, err := control.GiveWay.Call(ctx, daemon, request)
		return err
	})
}

// Visit calls talk with a connection to the daemon of a cache directory, which exists and whose path
// is resolved. If none is running it starts one for the purpose, with room for all that is there.
// If the daemon ends meanwhile, it calls talk again with the next.
func Visit(dir string, talk func(context.Context, *rpc.Conn) error) error {
	return visitReplacing(dir, nil, talk)
}

func visitReplacing(dir string, replaces func(pid int), talk func(context.Context, *rpc.Conn) error) error {
	defer HandOver()
	spec := control.CacheSpec{Dir: control.Path(dir), Address: control.CacheAddress(dir), Size: &control.Size{Percent: 100}, Visit: true}
	finding, cancel := context.WithTimeout(context.Background(), attachLimit)
	defer cancel()
	talking, cancel := context.WithTimeout(context.Background(), visitLimit)
	defer cancel()
	s := newSearch(spec)
	s.replaces = replaces
	for ; ; s.pauses.Wait(finding) {
		conn, err := s.next(finding)
		if errors.As(err, new(rpc.Silent)) {
			return fmt.Errorf("%w. Resume its job, or kill that process and try again", err)
		}
		if err != nil {
			return err
		}
		err = talk(talking, conn)
		conn.Close()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("the daemon of the cache directory %s gave no answer in %v. Check that its disk works", dir, visitLimit)
		}
		if !errors.Is(err, rpc.ErrClosed) {
			return err
		}
	}
}
